"""What Debezium says of a change's origin: its table, and its place in the database's log."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec

from headrace.contracts import Reject

from .messages import Source
from .schemas import RowSchema

# The connector's topic.prefix, the schema (MySQL's database), and the table.
Table: TypeAlias = tuple[str, str, str]

_ADDED = frozenset(
    f"__{name}"
    for names in (
        Source.__struct_fields__,
        (
            "deleted",
            "op",
            "ts_us",
            "ts_ns",
            "version",
            "txId",
            "xmin",
            "server_id",
            "gtid",
            "thread",
            "query",
        ),
    )
    for name in names
)
_NOWHERE: tuple[tuple[int, ...], tuple[int, ...]] = (), ()


def is_metadata(field: str) -> bool:
    """Whether ExtractNewRecordState added it to the row."""
    return field in _ADDED or field.startswith(("__source_", "__transaction_"))


def unwrapped_source(
    added: Mapping[str, Any], headers: Sequence[tuple[str, bytes | None]]
) -> tuple[Source, str, int | None]:
    """The source, the op and the time of capture, from what add.fields and add.headers have kept."""
    texts = {name: text.decode(errors="replace") for name, text in headers if text and is_metadata(name)}
    given = {**texts, **added}
    sent = given.pop("__ts_us", None), given.pop("__ts_ms", None)
    facts = {name.removeprefix("__").removeprefix("source_"): value for name, value in given.items()}
    if isinstance(lsn := facts.get("lsn"), str) and lsn.isascii() and lsn.isdigit() and len(lsn) < 20:
        facts["lsn"] = int(lsn)
    try:
        source = msgspec.convert(facts, Source, strict=False)
        sent_us, sent_ms = msgspec.convert(sent, tuple[int | None, int | None], strict=False)
    except msgspec.ValidationError as error:
        raise Reject(f"a field that ExtractNewRecordState adds has another type: {error}") from None
    sent_us = sent_us or (sent_ms and sent_ms * 1000)
    if facts.get("deleted") in ("true", True):
        return source, "d", sent_us
    is_read = source.snapshot not in (None, "false", False)
    return source, str(facts.get("op") or "r" * is_read), sent_us


def table_named(row: RowSchema | None, topic: str) -> Table:
    """From a name such as shop.public.orders.Value, or else from a topic such as shop.public.orders."""
    stem, _, ending = (row.name if row else "").rpartition(".")
    name = stem if ending in ("Key", "Value") and stem.count(".") > 1 else topic.rpartition("/")[2]
    server, schema, table = ["", "", *name.rsplit(".", 2)][-3:]
    return server, schema, table


def table_of(source: Source, named: Table) -> Table:
    schema = source.schema or (source.db if source.file else None) or named[1]
    return named[0], schema, source.table or named[2]


def log_places(source: Source) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """`Event.order` and `Event.committed`. The logs of other databases give none."""
    if source.snapshot == "incremental":
        return _NOWHERE
    if type(lsn := source.lsn) is int and lsn >= 0:
        # As in ["27219136","27219192"]: the last commit before this transaction's, and the change.
        last_commit = source.sequence[2 : source.sequence.find('"', 2)] if source.sequence else ""
        return (lsn,), (int(last_commit),) if last_commit.isdecimal() and len(last_commit) < 20 else ()
    if source.file and source.pos is not None:
        number = source.file.rpartition(".")[2]
        if number.isdecimal() and len(number) < 10:
            place = int(number), source.pos, source.row or 0
            return place, place
    return _NOWHERE
