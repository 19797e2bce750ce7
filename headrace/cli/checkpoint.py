"""`headrace checkpoint`."""

import argparse
import asyncio
import sys
from datetime import datetime
from typing import Any

from headrace.contracts import Option, Source, Url
from headrace.contracts.options import moment
from headrace.control.reset import Reset, carry_out, plan_reset
from headrace.pipeline.connectors import source_class
from headrace.pipeline.metastore_thread import MetastoreThread
from headrace_checkpoint import (
    ConfigError,
    HeadraceError,
    Metastore,
    Position,
    format_position,
    parse_position,
)

from .console import Console
from .flags import given


def _target(value: str) -> str | datetime | Position:
    if value in ("earliest", "latest"):
        return value
    if value.replace(":", "").replace("-1", "").isdigit() and value.count("-") <= 1:
        return parse_position(value)
    try:
        return moment(value)
    except ValueError as error:
        raise ValueError(f"earliest, latest, a position, or {error}") from None


_TO = Option("to", "earliest, latest, a time, or the last position that is to count as published.", _target)


def add_to(commands: Any) -> None:
    group = commands.add_parser("checkpoint", help="move what an ingest counts as published")
    parser = group.add_subparsers(title="commands", metavar="COMMAND", required=True).add_parser(
        "reset",
        help="skip records, or read them again",
        description="Move a checkpoint. Rows in the sink stay, so records that are read again are stored "
        "again. It says what will change and asks first, and the metastore records it.",
    )
    parser.add_argument("metastore", metavar="METASTORE", help="the database that holds the checkpoint")
    parser.add_argument("--name", required=True, help="The ingest.")
    parser.add_argument("--source", required=True, help="Its source URL, which the metastore does not keep.")
    parser.add_argument("--to", required=True, help=_TO.help)
    parser.add_argument("--partition", action="append", default=[], help="Only this one. May be repeated.")
    parser.add_argument("--topic", action="append", default=[], help="Only this one's. May be repeated.")
    parser.add_argument("--yes", action="store_true", help="Do not ask.")
    parser.set_defaults(command=_reset)


def _reset(arguments: argparse.Namespace) -> int:
    url = Url.parse(arguments.source)
    connector = source_class(url.scheme)
    source = connector(url, given(connector.all_options(), argparse.Namespace()))
    Console().install("warning", connector.client_loggers)
    asyncio.run(_plan_and_reset(arguments, source))
    return 0


async def _plan_and_reset(arguments: argparse.Namespace, source: Source) -> None:
    to = _TO.read(arguments.to)
    thread = MetastoreThread(Metastore(arguments.metastore))
    try:
        await thread.call(thread.metastore.require, arguments.name)
        reset = await plan_reset(
            thread, source, arguments.name, to, partitions=arguments.partition, topics=arguments.topic
        )
        print(*_consequences(reset), sep="\n")
        if not arguments.yes:
            _confirm()
        after = await carry_out(thread, source, reset)
        print(f"{arguments.name}: reset, with the new epoch {after.epoch}")
    finally:
        await thread.close()
        await source.close()


def _consequences(reset: Reset) -> list[str]:
    lines = [f"{topic}: was made anew, and from now on the new one counts" for topic in reset.replaced]
    for partition, after in reset.positions.items():
        before = reset.before.position(partition)
        effect = "what lies between is skipped" if after > before else "what lies between is read again"
        move = f"from {_spell(before)} to {_spell(after)}; {effect}"
        lines.append(f"{partition}: {f'stays at {_spell(before)}' if after == before else move}")
    return lines


def _spell(position: Position) -> str:
    return format_position(position) or "the beginning"


def _confirm() -> None:
    if not sys.stdin.isatty():
        raise ConfigError("nothing was changed, because there is no terminal to ask on. Add --yes.")
    if input("Reset the checkpoint? [y/N] ").strip().lower() not in ("y", "yes"):
        raise HeadraceError("nothing was changed")
