"""Listing an ingest's dead letters, and making one of a record that stops it."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from headrace.ingest import Ingest, plan_of
from headrace.pipeline.set_aside import ACT
from headrace_checkpoint import ConfigError, Metastore, Position, format_position
from headrace_checkpoint.metastore.dead_letters import Filter, StoredLetter


@dataclass(frozen=True, slots=True, kw_only=True)
class DeadLetter:
    """A record that could not be stored. `id` names it to `replay`, and `at` is when it was set aside."""

    id: int
    at: datetime
    cause: str
    topic: str
    partition: str
    position: Position
    key: bytes | None
    payload: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


async def dead_letters(
    ingest: Ingest,
    *,
    since: datetime | None = None,
    cause: str | None = None,
    ids: Collection[int] | None = None,
    after: int = 0,
    limit: int = 100,
) -> list[DeadLetter]:
    """The ingest's first `limit` dead letters whose id is above `after`. Other keywords are `replay`'s."""
    plan = plan_of(ingest)
    thread, which = plan.metastore_thread("dead-letters"), Filter(since=since, cause=cause, ids=ids)

    def read() -> list[DeadLetter]:
        if not thread.metastore.is_installed():
            return []
        found = thread.metastore.dead_letters.each(plan.name, which, after=after)
        return list(map(_listed, islice(found, limit)))

    try:
        return await thread.call(read)
    finally:
        await asyncio.shield(thread.close())


def set_aside(metastore: Metastore, ingest: str, partition: str, position: Position) -> None:
    """Have the pipelines that start from now on make a dead letter of this record, when they come to it."""
    checkpoint = metastore.load(ingest)
    place = f"{partition} {format_position(position)}"
    if not any(partition.startswith(topic) for topic in checkpoint.topics):
        raise ConfigError(f"{ingest} reads no partition {partition!r}. Copy its name from the error.")
    if checkpoint.covers(partition, position):
        raise ConfigError(f"the record at {place} is published already, so nothing was changed")
    detail = {"positions": {partition: position}, "epoch": checkpoint.epoch}
    with metastore.database.transaction():
        metastore.history.record(ingest, ACT, {**detail, "cause": f"an operator set {place} aside"})


def _listed(filed: StoredLetter) -> DeadLetter:
    letter = filed.letter
    return DeadLetter(
        id=filed.id,
        at=datetime.fromtimestamp(filed.at, UTC),
        cause=letter.cause,
        topic=letter.topic,
        partition=letter.partition,
        position=letter.position,
        key=letter.key,
        payload=letter.payload,
        headers=letter.headers,
    )
