"""Where an ingest with an `end` stops: found once, and then kept in its history so that it never moves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from headrace.contracts import Description, Source
from headrace.contracts.options import resolve, spell
from headrace_checkpoint import Checkpoint, ConfigError, Metastore, Position, format_position

from .reset import positions_at

_ACT = "bound"


@dataclass(frozen=True, slots=True, kw_only=True)
class End:
    """`written` is the option's value, and `positions` are the last to store.

    They were found under `epoch`, which is None until they are stored. A reset may have been made for a new
    topic or a rewound log, so under another epoch only `at` still counts.
    """

    written: str
    at: datetime
    positions: Mapping[str, Position]
    epoch: str | None = None


def stored_end(metastore: Metastore, ingest: str) -> End | None:
    """The end that the ingest was last started with."""
    latest = next(iter(metastore.history.details(_ACT, ingest)), None)
    # History outlives a deleted checkpoint, and its name may be used again.
    if latest is None or latest["end"] is None or latest["id"] != _id_of(metastore, ingest):
        return None
    return End(
        written=latest["end"],
        at=datetime.fromisoformat(latest["at"]),
        positions={partition: tuple(at) for partition, at in latest["positions"].items()},
        epoch=latest["epoch"],
    )


async def find_end(
    ingest: str,
    source: Source,
    description: Description,
    checkpoint: Checkpoint | None,
    stored: End | None,
    now: datetime,
) -> End | None:
    """Changes nothing. Raises `ConfigError` for an end that cannot be kept to."""
    if (given := source.settings["end"]) is None:
        return None
    written = spell(given)
    if checkpoint and stored and stored.written == written:
        kept = stored.positions if stored.epoch == checkpoint.epoch else {}
        if kept.keys() >= description.partitions.keys():
            return stored
        return replace(stored, positions=await positions_at(stored.at, source, description) | dict(kept))
    if (at := resolve(given, now)) > now:
        raise ConfigError(
            f"end={written} is in the future, and records may still be sent before it. Start this once that "
            "time has passed, or use end=now."
        )
    positions = await positions_at(at, source, description)
    for partition, last in positions.items():
        if checkpoint and _has_passed(checkpoint, partition, last):
            raise ConfigError(
                f"the ingest {ingest!r} has already gone past end={written}, which {partition} reaches at "
                f"{format_position(last) or 'its beginning'}. To load that range again, give this run a name "
                "of its own."
            )
    return End(written=written, at=at, positions=positions)


def store_end(metastore: Metastore, ingest: str, end: End | None) -> End | None:
    """Returns the end that counts: of several runners that start at once with the same option, one wins."""
    database = metastore.database
    while True:
        seen, stored = len(metastore.history.details(_ACT, ingest)), stored_end(metastore, ingest)
        if end is None and stored is None:
            return None
        epoch = metastore.load(ingest).epoch
        if end and stored and (stored.written, stored.epoch) == (end.written, epoch):
            end = replace(stored, positions={**end.positions, **stored.positions})
            if end == stored:
                return stored
        detail: dict[str, object] = {"id": _id_of(metastore, ingest), "end": None, "positions": {}}
        if end is not None:
            end = replace(end, epoch=epoch)
            detail |= {"end": end.written, "at": end.at.isoformat(), "epoch": epoch}
            detail["positions"] = dict(end.positions)
        with database.transaction():
            database.rows("SELECT 1 FROM headrace_ingests WHERE ingest = ? {lock}", (ingest,))
            query = "SELECT count(*) FROM headrace_history WHERE ingest = ? AND act = ?"
            if database.rows(query, (ingest, _ACT))[0][0] == seen:
                metastore.history.record(ingest, _ACT, detail)
                return end


def warnings_on_range(
    source: Source, description: Description, starts: Mapping[str, Position], end: End
) -> Iterator[str]:
    """Sentences on a range that may hold less than was meant. `starts` are those of new partitions."""
    extents = description.partitions
    # A partition that has never lost a record begins at () or at (0,).
    cut = [p for p, at in starts.items() if (0,) < extents[p].oldest >= at]
    if cut and not isinstance(start := source.settings["start"], str):
        yield (
            f"the broker has removed older records of {', '.join(cut)} and has none from before "
            f"start={spell(start)}, so the first of the range may be gone"
        )
    if starts.keys() == extents.keys() and all(at >= end.positions[p] for p, at in starts.items()):
        yield "the broker has no record between start and end"


def _has_passed(checkpoint: Checkpoint, partition: str, last: Position) -> bool:
    above = checkpoint.sequences.get(partition)
    return checkpoint.position(partition) > last or bool(above and above.above((last or (-1,))[0]))


def _id_of(metastore: Metastore, ingest: str) -> str | None:
    return next((writer.id for writer in metastore.writers() if writer.ingest == ingest), None)
