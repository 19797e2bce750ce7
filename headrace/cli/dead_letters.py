"""`headrace dead-letters`."""

import argparse
import asyncio
import base64
import json
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from headrace.contracts import Option, Url
from headrace.control import replay
from headrace.formats import FORMAT_OPTIONS
from headrace.pipeline import Ingest
from headrace.pipeline.settings import INGEST_OPTIONS
from headrace.sinks.destinations import SINK_OPTIONS
from headrace_checkpoint import ConfigError, Metastore, format_position
from headrace_checkpoint.dead_letters import Filed

from .flags import add_flags, given

_LIMIT = Option("limit", "List only so many of each ingest's, oldest first.", Option.count)
_PREVIEW_BYTES = 200
_REPLAY_OPTIONS = (
    *(option for option in INGEST_OPTIONS if option.name in ("name", "transform")),
    *FORMAT_OPTIONS,
    *SINK_OPTIONS,
)


def add_to(commands: Any) -> None:
    group = commands.add_parser(
        "dead-letters", help="look at the records that were refused, or try them again"
    )
    commands = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    listing = commands.add_parser("list", help="show them, with their causes")
    listing.add_argument("--name", help="Only this ingest's.")
    listing.add_argument("--limit", help=_LIMIT.help)
    listing.set_defaults(command=_list)

    replaying = commands.add_parser(
        "replay",
        help="put them through the sink again, exactly once",
        description="Put an ingest's dead letters through its sink again. Give the flags that `headrace run` "
        "has now, since code and options are not stored. Those that fail again stay, with their new cause. "
        "It is safe beside running ingests.",
    )
    replaying.add_argument("--source", required=True, help="The ingest's source URL.")
    replaying.add_argument("--sink", help="The ingest's sink URL. By default, METASTORE.")
    add_flags(replaying, "as for `headrace run`", _REPLAY_OPTIONS)
    replaying.set_defaults(command=_replay)

    for parser in (listing, replaying):
        parser.add_argument("metastore", metavar="METASTORE", help="the database that holds them")
        parser.add_argument("--json", action="store_true", help="Print one JSON object a line.")


def _list(arguments: argparse.Namespace) -> int:
    limit = _LIMIT.read(arguments.limit)
    with closing(Metastore(arguments.metastore)) as metastore:
        for ingest in _owners(metastore, arguments.name):
            for filed in islice(metastore.dead_letters.each(ingest), limit):
                print(json.dumps(_as_object(ingest, filed)) if arguments.json else _as_text(ingest, filed))
    return 0


def _owners(metastore: Metastore, name: str | None) -> list[str]:
    if not metastore.is_installed():
        raise ConfigError(f"no ingest has run in {metastore.database.label}; check the URL")
    # Dead letters outlive a deleted checkpoint.
    owners = metastore.dead_letters.ingests()
    if name is not None and name not in owners:
        metastore.require(name)
    return [owner for owner in owners if name in (None, owner)]


def _replay(arguments: argparse.Namespace) -> int:
    options = given(_REPLAY_OPTIONS, arguments)
    if arguments.sink:
        options["metastore"] = arguments.metastore
    elif "name" in options and Url.parse(arguments.metastore).scheme in ("sqlite", "postgresql", "postgres"):
        options.setdefault("table", options["name"])  # The reverse of the name's own default.
    ingest = Ingest(arguments.source, arguments.sink or arguments.metastore, **options)
    totals = asyncio.run(replay(ingest))
    outdated = f"; {totals.outdated:,} left, whose topic has been made anew" if totals.outdated else ""
    text = f"{ingest.name}: {totals.cleared:,} cleared, {totals.rejected:,} rejected again{outdated}"
    print(json.dumps({"ingest": ingest.name, **asdict(totals)}) if arguments.json else text)
    return 0


def _as_text(ingest: str, filed: Filed) -> str:
    letter = filed.letter
    payload = "(null)" if letter.payload is None else repr(letter.payload[:_PREVIEW_BYTES])[1:]
    more = "..." if len(letter.payload or b"") > _PREVIEW_BYTES else ""
    # Causes quote the producer's text, which must not reach a terminal as control characters.
    cause = "".join(c if c.isprintable() else repr(c)[1:-1] for c in letter.cause)
    place = f"{letter.partition} {format_position(letter.position)}"
    return f"{ingest} #{filed.id}  {_time(filed.at)}  {place}\n  {cause}\n  {payload}{more}"


def _as_object(ingest: str, filed: Filed) -> dict[str, Any]:
    letter = filed.letter
    return {
        "id": filed.id,
        "ingest": ingest,
        "at": _time(filed.at),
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


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
