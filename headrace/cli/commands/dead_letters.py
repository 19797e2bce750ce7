"""`headrace dead-letters`."""

import argparse
import asyncio
import base64
from contextlib import closing, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from headrace.admin.letters import set_aside
from headrace.admin.replay import replay
from headrace.cli.config.flags import add_flags
from headrace.cli.config.options import METASTORE, SINK, SINK_OPTIONS, SOURCE
from headrace.cli.config.settings import Settings
from headrace.cli.output import emit, many, timestamp
from headrace.contracts import Option, Url
from headrace.contracts.options import moment
from headrace.formats import FORMAT_OPTIONS
from headrace.ingest import Ingest
from headrace.ingest.options import INGEST_OPTIONS
from headrace.routing.options import MAX_TABLES, ROUTES
from headrace.sinks.handler import HANDLER_OPTIONS
from headrace.sinks.sql.binding import parse_table_label
from headrace_checkpoint import ConfigError, Metastore, format_position, parse_position
from headrace_checkpoint.metastore.dead_letters import Filter, StoredLetter
from headrace_checkpoint.metastore.routes import ROUTED

from .confirming import confirm, opened
from .selection import add_selection, each_ingest, select, select_one

_LIMIT = Option("limit", "List only so many of each ingest's, oldest first.", Option.count)
_PREVIEW_BYTES = 200


def _since(value: str) -> datetime:
    with suppress(ValueError, OverflowError):
        return (
            datetime.now(UTC) - timedelta(seconds=Option.duration(value))
            if not value.isdigit()
            else moment(value)
        )
    try:
        return moment(value)
    except ValueError as error:
        raise ValueError(f"an age such as 2h, or {error}") from None


def _ids(values: list[str]) -> list[int]:
    return [Option.count(part.strip().removeprefix("#")) for value in values for part in value.split(",")]


_SINCE = Option("since", "Only those made since a time, or within an age such as 2h.", _since)
_CAUSE = Option("cause", "Only those whose cause has this text in it.", Option.text)
_ID = Option("id", "Only the one with this id. May be repeated.", _ids)
_REPLAY_OPTIONS = (
    SOURCE,
    replace(SINK, help="The ingest's sink URL, or its handler. By default, METASTORE."),
    *(option for option in INGEST_OPTIONS if option.name in ("transform", "allow_cleartext", "allow_repeat")),
    MAX_TABLES,
    ROUTES,
    *FORMAT_OPTIONS,
    *SINK_OPTIONS,
    *(option for option in HANDLER_OPTIONS if option.name not in ("on_error", "max_failures")),
)


def add_to(commands: Any) -> None:
    commands = commands.add_parser("dead-letters").add_subparsers(
        title="commands", metavar="COMMAND", required=True
    )

    listing = commands.add_parser("list", help="show them, with their causes")
    add_selection(listing)
    listing.add_argument("--limit", help=_LIMIT.help)
    listing.set_defaults(command=_list)

    replaying = commands.add_parser(
        "replay",
        help="put them through the sink again, exactly once",
        description="Put an ingest's dead letters through its sink again. Give --config, or the flags that "
        "`headrace run` has now, since code and options are not stored. Those that fail again stay, with "
        "their new cause. It is safe beside running ingests.",
    )
    add_selection(replaying, name="The ingest.")
    add_flags(replaying, "as for `headrace run`", _REPLAY_OPTIONS)
    replaying.set_defaults(command=_replay)

    adding = commands.add_parser(
        "add",
        help="make one of a record that stops the ingest",
        description="Have the ingest's next start make a dead letter of one record, and of no other. The "
        "error of a handler ends in this command. It asks first, and the metastore records it.",
    )
    add_selection(adding, name="The ingest.")
    adding.add_argument("--partition", required=True, help="The record's partition, such as orders-0.")
    adding.add_argument("--position", required=True, help="Its position there.")
    adding.add_argument("--yes", action="store_true", help="Do not ask.")
    adding.set_defaults(command=lambda arguments: asyncio.run(_add(arguments)))

    purging = commands.add_parser(
        "purge",
        help="delete them for good",
        description="Delete dead letters, which may be the only copy of their records. It says how many and "
        "asks first, and the metastore records it.",
    )
    add_selection(purging, name="The ingest.")
    purging.add_argument("--yes", action="store_true", help="Do not ask.")
    purging.set_defaults(command=lambda arguments: asyncio.run(_purge(arguments)))
    for parser in (listing, replaying, purging):
        parser.add_argument("--since", help=_SINCE.help)
        parser.add_argument("--cause", help=_CAUSE.help)
        parser.add_argument("--id", action="append", help=_ID.help)


def _filter(arguments: argparse.Namespace) -> Filter:
    return Filter(
        since=_SINCE.read(arguments.since), cause=_CAUSE.read(arguments.cause), ids=_ID.read(arguments.id)
    )


async def _add(arguments: argparse.Namespace) -> int:
    try:
        position = parse_position(arguments.position)
    except ValueError:
        position = ()
    if not position:
        raise ConfigError("--position takes a position such as 14, or 7:3:0. Copy it from the error.")
    async with opened(select_one(arguments), None) as (name, thread):
        fields = {"ingest": name, "partition": arguments.partition, "position": format_position(position)}
        record = f"the record at {arguments.partition} {format_position(position)}"
        await confirm(arguments, "Set it aside?", fields, [f"{name}: {record} will not reach the sink"])
        await thread.call(set_aside, thread.metastore, name, arguments.partition, position)
        text = f"{name}: {record} becomes a dead letter at the next start"
        emit({**fields, "done": True}, [text], as_json=arguments.json)
    return 0


async def _purge(arguments: argparse.Namespace) -> int:
    which = _filter(arguments)
    async with opened(select_one(arguments), None, needs_checkpoint=False) as (name, thread):
        metastore = thread.metastore
        count, highest = await thread.call(metastore.dead_letters.tally, name, which)

        def purge() -> int:
            with metastore.database.transaction():
                purged = metastore.dead_letters.purge(name, replace(which, highest_id=highest))
                metastore.history.record(name, "purge", {"dead_letters": purged})
            return purged

        if count:
            lines = [f"{name}: {many(count, 'dead letter')} will be gone for good"]
            await confirm(arguments, "Purge them?", {"ingest": name, "purged": count}, lines)
            count = await thread.call(purge)
        text = f"{name}: purged {many(count, 'dead letter')}"
        emit({"ingest": name, "purged": count, "done": True}, [text], as_json=arguments.json)
    return 0


def _list(arguments: argparse.Namespace) -> int:
    limit, which = _LIMIT.read(arguments.limit), _filter(arguments)
    # Dead letters outlive a deleted checkpoint.
    for ingest, metastore in each_ingest(select(arguments), also=lambda found: found.dead_letters.ingests()):
        for filed in islice(metastore.dead_letters.each(ingest, which), limit):
            emit(_as_object(ingest, filed), _as_text(ingest, filed), as_json=arguments.json)
    return 0


def _replay(arguments: argparse.Namespace) -> int:
    ingest = _ingest(select_one(arguments))
    which = _filter(arguments)
    totals = asyncio.run(replay(ingest, since=which.since, cause=which.cause, ids=which.ids))
    outdated = f"; {totals.outdated:,} left, whose topic has been recreated" if totals.outdated else ""
    pending = f"; {totals.pending:,} left, which the ingest will read again" if totals.pending else ""
    text = f"{ingest.name}: {totals.cleared:,} cleared, {totals.rejected:,} rejected again{outdated}{pending}"
    emit({"ingest": ingest.name, **asdict(totals)}, [text], as_json=arguments.json)
    return 0


def _ingest(settings: Settings) -> Ingest:
    if settings.path is not None or settings.read(SINK) or not (sink := settings.read(METASTORE)):
        return settings.ingest()
    options = settings.arguments(sink=sink)
    del options["metastore"]
    if "name" in options and Url.parse(sink).scheme in ("sqlite", "postgresql", "postgres"):
        # The reverse of the name's own default.
        options.setdefault("table", _template_of(settings, options["name"]) or options["name"])
    return settings.ingest(options)


def _template_of(settings: Settings, name: str) -> str | None:
    with closing(Metastore(settings.metastore_url(), read_only=True)) as metastore:
        label = (metastore.identity(name) or {}).get("destination", "") if metastore.is_installed() else ""
    parsed = parse_table_label(label.removesuffix(ROUTED)) if label.endswith(ROUTED) else None
    return parsed[0] if parsed else None


def _as_text(ingest: str, filed: StoredLetter) -> list[str]:
    letter = filed.letter
    payload = "(null)" if letter.payload is None else repr(letter.payload[:_PREVIEW_BYTES])[1:]
    more = "..." if len(letter.payload or b"") > _PREVIEW_BYTES else ""
    place = f"{letter.partition} {format_position(letter.position)}"
    return [
        f"{ingest} #{filed.id}  {timestamp(filed.at)}  {place}",
        f"  {letter.cause}",
        f"  {payload}{more}",
    ]


def _as_object(ingest: str, filed: StoredLetter) -> dict[str, Any]:
    letter = filed.letter
    return {
        "id": filed.id,
        "ingest": ingest,
        "at": timestamp(filed.at),
        "topic": letter.topic,
        "partition": letter.partition,
        "position": format_position(letter.position),
        "cause": letter.cause,
        "timestamp_ms": letter.timestamp_ms,
        **_bytes("key", letter.key),
        **_bytes("payload", letter.payload),
        "headers": [{"name": name, **_bytes("value", value)} for name, value in letter.headers],
    }


def _bytes(name: str, value: bytes | None) -> dict[str, str | None]:
    """As text where it is UTF-8, and otherwise under `<name>_base64`."""
    try:
        return {name: None if value is None else value.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(value or b"").decode()}
