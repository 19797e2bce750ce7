"""For a keyed table: which record last wrote or deleted each key. All runs in the caller's transaction."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from headrace_checkpoint.databases.base import Database
from headrace_checkpoint.positions import Position


class Version(NamedTuple):
    """`topic_id` is "" if the broker gives none."""

    partition: str
    topic_id: str
    position: Position
    timestamp_ms: int | None
    ingest: str
    epoch: str
    is_delete: bool = False

    def supersedes(self, stored: "Version") -> bool:
        """Whether this record is not older. The same record is applied again, so a reset can fix a table."""
        timed = self.timestamp_ms is not None and stored.timestamp_ms is not None
        lead_ms = (self.timestamp_ms or 0) - (stored.timestamp_ms or 0) if timed else 0
        if self.partition != stored.partition:
            return lead_ms >= 0  # Positions in two partitions say nothing of each other.
        if not (self.topic_id and stored.topic_id):
            # Under another epoch the topic may have been recreated, and only the time can tell.
            return self.position >= stored.position or (self.epoch != stored.epoch and lead_ms > 0)
        if self.topic_id == stored.topic_id:
            return self.position >= stored.position
        (topic, _, rewinds), (their_topic, _, their_rewinds) = (
            v.topic_id.partition("~") for v in (self, stored)
        )
        if topic == their_topic and self.ingest == stored.ingest:
            return int(rewinds or 0) > int(their_rewinds or 0)
        # Within one ingest the topic was recreated. Two ingests read namesakes in two clusters.
        return self.ingest == stored.ingest or lead_ms >= 0


def claim_versions(database: Database, destination: str, digests: Iterable[str]) -> dict[str, Version]:
    """The versions of those keys that have one. All are locked, in one order, until the transaction ends."""
    rows = database.rows(
        f"{_upsert(database)} = headrace_key_versions.version RETURNING digest, version",
        (destination, json.dumps(dict.fromkeys(sorted(digests), "null"))),
    )
    stored = json.loads(f"[{','.join(text for _, text in rows)}]")
    return {
        digest: Version(fields[0], fields[1], tuple(fields[2]), *fields[3:])
        for (digest, _), fields in zip(rows, stored, strict=True)
        if fields
    }


def store_versions(database: Database, destination: str, versions: Mapping[str, Version]) -> None:
    """For keys that this transaction has claimed."""
    parameters = (destination, json.dumps(versions, separators=(",", ":")))
    database.run(f"{_upsert(database)} = excluded.version", parameters)


def forget_versions(database: Database, destination: str) -> None:
    database.run("DELETE FROM headrace_key_versions WHERE destination = ?", (destination,))


def claim_rows(database: Database, destination: str) -> bool:
    """Whether any key's last change wrote a row."""
    query = "SELECT 1 FROM headrace_key_versions WHERE destination = ? AND version NOT LIKE ? LIMIT 1"
    return bool(database.rows(query, (destination, "%,true]")))


def _upsert(database: Database) -> str:
    # All keys travel as one JSON object: a parameter for each costs several times as much.
    pairs = "json_each(?)" if database.dialect == "sqlite" else "json_each_text(?::json)"
    return f"""INSERT INTO headrace_key_versions SELECT ?, key, value FROM {pairs} WHERE true
        ON CONFLICT (destination, digest) DO UPDATE SET version"""
