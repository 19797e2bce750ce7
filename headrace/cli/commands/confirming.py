"""What the commands that change a metastore share: opening it, saying what will change, and asking."""

import argparse
import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from headrace.cli.config.options import NAME
from headrace.cli.config.settings import Settings
from headrace.cli.console import Console
from headrace.cli.output import emit, printable
from headrace.contracts import Source
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import ConfigError, HeadraceError, Metastore

from .selection import names_in


@asynccontextmanager
async def opened(
    settings: Settings, source: Source | None, *, needs_checkpoint: bool = True
) -> AsyncIterator[tuple[str, MetastoreThread]]:
    if (name := settings.name or settings.read(NAME)) is None:
        raise ConfigError("name the ingest with --name. `headrace status METASTORE` lists them.")
    console, thread = Console("warning"), MetastoreThread(Metastore(settings.metastore_url()))
    console.quieten(source.client_loggers if source else ())
    try:
        with console.installed():
            if needs_checkpoint:
                await thread.call(thread.metastore.require, name)
            else:
                await thread.call(
                    names_in, thread.metastore, name, lambda found: found.dead_letters.ingests()
                )
            await thread.call(thread.metastore.install)
            yield name, thread
    finally:
        await thread.close()
        if source is not None:
            await source.close()


async def confirm(
    arguments: argparse.Namespace, question: str, fields: dict[str, Any], lines: list[str]
) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.yes:
        return
    can_ask = sys.stdin.isatty()
    if can_ask:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if (await _answer()).strip().lower() in ("y", "yes"):
            return
    if arguments.json:
        emit({**fields, "done": False}, (), as_json=True)
    if can_ask:
        raise HeadraceError("nothing was changed")
    raise ConfigError("nothing was changed, because there is no terminal to ask on. Add --yes.")


async def _answer() -> str:
    """Without blocking the loop, which keeps the broker's connection alive and hears Ctrl-C."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline()
