"""`headrace peek`."""

import argparse
import asyncio
import base64
import json
import math
import secrets
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from itertools import zip_longest
from typing import Any

from headrace.admin.peek.decoding import (
    SHAPING_OPTIONS,
    Outcome,
    plain_decoder,
    rows_in_sink,
    values_of,
)
from headrace.admin.peek.guessing import guess
from headrace.admin.peek.reading import Query, read
from headrace.cli.config.options import COMMON_OPTIONS, SINK, SINK_OPTIONS
from headrace.cli.config.settings import Config, Settings, enter_config, load
from headrace.cli.console import LOG_LEVEL, Console
from headrace.cli.output import many, printable
from headrace.contracts import Chunk, Option, Source
from headrace.contracts.source import END, START
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.formats.debezium.recognition import ADVICE, is_change_event
from headrace.ingest import Plan, plan_of
from headrace.sinks.parquet import ParquetSink
from headrace_checkpoint import ConfigError, Position, Unavailable, format_position, parse_position

from .run import add_arguments

_LONGEST_SHOWN = 2000
_MOST_GUESSES = 3


def _position(value: str) -> Position:
    if not all(part.isascii() and part.isdigit() for part in value.split(":")):
        raise ValueError("a position as peek prints it, such as 1200 or 35:7:0:1")
    return parse_position(value)


_LIMIT = Option("limit", "How many records to show. Default: 10.", Option.count, 10)
_POSITION = Option("position", "Begin with the record at this position of one partition.", _position)
_OF_ROWS = (*SHAPING_OPTIONS, *ParquetSink.options, *(o for o in COMMON_OPTIONS if o.name == "transform"))


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "peek",
        usage="headrace peek SOURCE [SINK] [flags]\n       headrace peek --config FILE [flags]",
        description="Show records with their keys, headers and values. Given a SINK, --config or a flag of "
        "`headrace run` that shapes rows, show the rows that they would make. --start latest shows the last "
        "ones. It joins no subscription, and changes nothing at either end.",
    )
    parser.add_argument("--limit", "-n", metavar="N", help=_LIMIT.help)
    parser.add_argument("--partition", action="append", default=[], help="Only this one. May be repeated.")
    parser.add_argument("--position", help=_POSITION.help)
    parser.add_argument("--raw", action="store_true", help="Show values even with the options for rows.")
    parser.add_argument(
        "--json", action="store_true", help="Print one JSON object a record, and cut nothing."
    )
    add_arguments(parser)
    parser.set_defaults(command=_peek)


def _peek(arguments: argparse.Namespace) -> int:
    config = load(arguments, enter_config(arguments, unless="source"))
    settings = _only_ingest(config)
    plan = _plan(settings)
    source = plan.source() if plan else settings.source()
    options = plan.settings if plan else {option.name: settings.read(option) for option in FORMAT_OPTIONS}
    shows_rows = plan is not None and not arguments.raw
    decoder = plain_decoder(options)
    query = _query(arguments, source, decoder)
    console = Console(config.runner.read(LOG_LEVEL))
    with console.installed():
        console.quieten(source.client_loggers)
        records = asyncio.run(_read(source, query))
        outcomes = values = [values_of(decoder, record) for record in records]
        if plan and shows_rows and records:
            outcomes = rows_in_sink(plan, records)
    for record, outcome in zip(records, outcomes, strict=True):
        if arguments.json:
            print(_json(_fields(record, outcome, shows_rows), is_ascii=True))
        else:
            print("\n".join(map(printable, _lines(record, outcome, shows_rows))))
    sys.stdout.flush()
    for note in _notes(source, records, values, options["format"]):
        print(printable(f"headrace: {note}"), file=sys.stderr)
    return 0


def _only_ingest(config: Config) -> Settings:
    if len(config.ingests) > 1:
        names = ", ".join(str(settings.name) for settings in config.ingests)
        raise ConfigError(f"{config.path} has several ingests. Pick one with --name: {names}.")
    return config.ingests[0]


def _plan(settings: Settings) -> Plan | None:
    """None if nothing asks for rows. Without a sink, they are those of a new one, which is never made."""
    if settings.read(SINK) is not None:
        return plan_of(settings.ingest())
    for name in settings.given(option for option in SINK_OPTIONS if option not in _OF_ROWS):
        raise ConfigError(f"{name} is an option of a sink. Give the SINK too, or leave it out.")
    if not settings.given(_OF_ROWS):
        return None
    place = f"headrace-peek-{secrets.token_hex(8)}"
    # Parquet has the most types.
    sink = f"parquet:///{place}" if find_spec("pyarrow") else f"sqlite:///{place}.db?table=peek"
    return plan_of(settings.ingest(settings.arguments(sink=sink) | {"metastore": None}))


def _query(arguments: argparse.Namespace, source: Source, decoder: Decoder) -> Query:
    if arguments.position is not None and arguments.start is not None:
        raise ConfigError("--position and --start both say where to begin. Keep one.")
    wants_schemas = decoder.format.needs_writer_schemas
    if wants_schemas and not source.offers_schemas:
        raise ConfigError(
            f"this format needs a schema, and a {source.url.scheme}:// source keeps none: set schema_file or "
            "schema_registry"
        )
    # Here a flag wins even over the URL, which may be a config file's.
    return Query(
        limit=_LIMIT.read(arguments.limit),
        start=source.settings["start"] if arguments.start is None else START.read(arguments.start),
        end=source.settings["end"] if arguments.end is None else END.read(arguments.end),
        partitions=arguments.partition,
        position=_POSITION.read(arguments.position),
        wants_schemas=wants_schemas,
    )


async def _read(source: Source, query: Query) -> list[Chunk]:
    try:
        return await read(source, query)
    except TimeoutError:
        raise Unavailable(f"{source.url} does not answer. Check the address, and that it runs.") from None
    finally:
        await source.close()


def _notes(source: Source, records: Sequence[Chunk], values: Sequence[Outcome], format: str) -> Iterator[str]:
    if not records:
        yield f"{source.url} has no records there"
    if any(is_change_event(value) for outcome in values for value in outcome.results):
        yield f"These are Debezium's change events. {ADVICE}"
    unread = [record.payloads[0] for record, outcome in zip(records, values, strict=True) if outcome.cause]
    guesses = Counter(guess(payload, offers_schemas=source.offers_schemas) for payload in unread if payload)
    for (what, advice), count in guesses.most_common(_MOST_GUESSES):
        if advice != f"Use --format {format}.":  # Then a limit has refused it, and its cause says which.
            share = f"{count:,} of {many(len(records), 'record')}"
            yield f"{share} could not be read as {format}. The payload looks like {what}. {advice}"


def _fields(record: Chunk, outcome: Outcome, shows_rows: bool) -> dict[str, Any]:
    envelope = record.envelope(0)
    return {
        "topic": record.topic,
        "partition": record.partition,
        "position": format_position(record.positions[0]),
        "timestamp_ms": envelope.timestamp_ms,
        **_text_or_base64("key", envelope.key),
        "headers": [{"name": name, **_text_or_base64("value", value)} for name, value in envelope.headers],
        **_text_or_base64("payload", record.payloads[0]),
        "rows" if shows_rows else "values": outcome.results,
        **({"routes": outcome.routes} if outcome.routes else {}),
        "tombstone": outcome.is_tombstone,
        "cause": outcome.cause,
    }


def _text_or_base64(name: str, value: bytes | None) -> dict[str, str | None]:
    try:
        return {name: None if value is None else value.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(value or b"").decode()}


def _lines(record: Chunk, outcome: Outcome, shows_rows: bool) -> Iterator[str]:
    envelope = record.envelope(0)
    place = f"{record.partition} {format_position(record.positions[0])}"
    yield f"{place}  {_time(envelope.timestamp_ms)}".rstrip()
    if envelope.key is not None:
        yield f"  key     {_quoted(envelope.key)}"
    for name, value in envelope.headers:
        yield f"  header  {name}: {_quoted(value)}"
    for result, route in zip_longest(outcome.results, outcome.routes):
        if route:
            yield f"  route   {route}"
        yield f"  {'row  ' if shows_rows else 'value'}   {_cut(_json(result, is_ascii=False))}"
    if outcome.cause is not None:
        yield f"  payload {_quoted(record.payloads[0])}"
        yield f"  {'dead letter' if shows_rows else 'unreadable'}: {outcome.cause}"
    elif outcome.is_tombstone:
        yield "  no value: a tombstone"
    elif not outcome.results:
        yield f"  no {'row' if shows_rows else 'value'}"


def _time(timestamp_ms: int | None) -> str:
    if timestamp_ms is None:
        return ""
    try:
        moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=timestamp_ms)
    except OverflowError:  # Its producer may have sent nanoseconds.
        return f"{timestamp_ms} ms"
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _quoted(value: bytes | None) -> str:
    if value is None:
        return "null"
    try:
        return _cut(repr(value.decode()))
    except UnicodeDecodeError:
        return _cut(repr(value))


def _cut(text: str) -> str:
    if len(text) <= _LONGEST_SHOWN:
        return text
    return f"{text[:_LONGEST_SHOWN]}... ({len(text) - _LONGEST_SHOWN:,} more characters; --json has all)"


def _json(value: Any, *, is_ascii: bool) -> str:
    """Unlike `json.dumps`, it keeps every digit of a decimal, and takes whatever a row may hold."""
    if isinstance(value, Mapping):
        pairs = ((_json(str(k), is_ascii=is_ascii), _json(v, is_ascii=is_ascii)) for k, v in value.items())
        return "{" + ", ".join([f"{name}: {item}" for name, item in pairs]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join([_json(item, is_ascii=is_ascii) for item in value]) + "]"
    if isinstance(value, bytes | bytearray | memoryview):
        return json.dumps({"base64": base64.b64encode(value).decode()})
    if value is None or isinstance(value, bool) or (isinstance(value, float) and math.isfinite(value)):
        return json.dumps(value)
    if isinstance(value, int) or (isinstance(value, Decimal) and value.is_finite()):
        return str(Decimal(value))
    return json.dumps(
        value.isoformat() if isinstance(value, date | time) else str(value), ensure_ascii=is_ascii
    )
