"""For a keyed table: which record last wrote or deleted each key. All runs in the caller's transaction."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from .database import Database
from .positions import Position

_KEYS_PER_STATEMENT = 2000


class Version(NamedTuple):
    """`topic_id` is "" if the broker gives none."""

    partition: str
    topic_id: str
    position: Position
    timestamp_ms: int | None
    ingest: str
    epoch: str

    def supersedes(self, stored: "Version") -> bool:
        """Whether this record is not older. The same record is applied again, so a reset can mend a table."""
        timed = self.timestamp_ms is not None and stored.timestamp_ms is not None
        lead_ms = (self.timestamp_ms or 0) - (stored.timestamp_ms or 0) if timed else 0
        if self.partition != stored.partition:
            return lead_ms >= 0  # Positions in two partitions say nothing of each other.
        if not (self.topic_id and stored.topic_id):
            # Under another epoch the topic may have been made anew, and only the time can tell.
            return self.position >= stored.position or (self.epoch != stored.epoch and lead_ms > 0)
        if self.topic_id == stored.topic_id:
            return self.position >= stored.position
        # Within one ingest the topic was made anew. Two ingests read namesakes in two clusters.
        return self.ingest == stored.ingest or lead_ms >= 0


def claim_versions(database: Database, destination: str, digests: Iterable[bytes]) -> dict[bytes, Version]:
    """The versions of those keys that have one. All are locked, in one order, until the transaction ends."""
    versions = {}
    for digest, text in _upsert(database, destination, dict.fromkeys(digests, ""), "headrace_key_versions"):
        if text:
            partition, topic_id, position, *rest = json.loads(text)
            versions[digest] = Version(partition, topic_id, tuple(position), *rest)
    return versions


def store_versions(database: Database, destination: str, versions: Mapping[bytes, Version]) -> None:
    _upsert(database, destination, {digest: json.dumps(new) for digest, new in versions.items()}, "excluded")


def forget_versions(database: Database, destination: str) -> None:
    database.run("DELETE FROM headrace_key_versions WHERE destination = ?", (destination,))


def _upsert(
    database: Database, destination: str, texts: Mapping[bytes, str], winner: str
) -> list[tuple[bytes, str]]:
    """Insert, or where the key is there, keep the version of `winner`. Returns what is stored."""
    stored = []
    for digests in _slices(sorted(texts)):
        stored += database.rows(
            f"""INSERT INTO headrace_key_versions VALUES {", ".join(["(?, ?, ?)"] * len(digests))}
            ON CONFLICT (destination, digest) DO UPDATE SET version = {winner}.version
            RETURNING digest, version""",
            [value for digest in digests for value in (destination, digest, texts[digest])],
        )
    return stored


def _slices(digests: list[bytes]) -> Iterator[list[bytes]]:
    for start in range(0, len(digests), _KEYS_PER_STATEMENT):
        yield digests[start : start + _KEYS_PER_STATEMENT]
