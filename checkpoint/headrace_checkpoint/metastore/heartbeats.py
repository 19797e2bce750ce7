"""How the runners of an ingest learn of each other, and which pipelines count as alive."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace_checkpoint.databases.base import Database

HEARTBEAT_INTERVAL_S = 2.0
# In either direction: after a clock is put back, what the dead have left lies in the future.
STALE_AFTER_S = 10.0
_FORGET_AFTER_S = 3600.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Heartbeat:
    runner: str
    protocol: int
    pipelines: Sequence[str] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)


def client_name(ingest: str, pipeline: str) -> str:
    """A connection's `application_name`. The ingest is hashed because PostgreSQL keeps only 63 bytes."""
    return f"headrace {hashlib.sha256(ingest.encode()).hexdigest()[:12]} {pipeline}"


class Heartbeats:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._has_swept = False

    def beat(self, ingest: str, heartbeat: Heartbeat) -> None:
        """The first also removes the rows that killed runners left long ago."""
        row = (heartbeat.protocol, json.dumps(heartbeat.pipelines), json.dumps(heartbeat.figures))
        with self._database.transaction():
            self._database.run(
                """INSERT INTO headrace_heartbeats VALUES (?, ?, {now}, ?, ?, ?)
                ON CONFLICT (ingest, runner) DO UPDATE SET at = excluded.at, protocol = excluded.protocol,
                    pipelines = excluded.pipelines, figures = excluded.figures""",
                (ingest, heartbeat.runner, *row),
            )
            if not self._has_swept:
                query = "DELETE FROM headrace_heartbeats WHERE ingest = ? AND abs({now} - at) > ?"
                self._database.run(query, (ingest, _FORGET_AFTER_S))
        self._has_swept = True

    def leave(self, ingest: str, runner: str) -> None:
        with self._database.transaction():
            self._database.run(
                "DELETE FROM headrace_heartbeats WHERE ingest = ? AND runner = ?", (ingest, runner)
            )

    def fresh(self, ingest: str) -> list[Heartbeat]:
        with self._database.transaction(read_only=True):
            rows = self._database.rows(
                """SELECT runner, protocol, pipelines, figures FROM headrace_heartbeats
                WHERE ingest = ? AND abs({now} - at) < ? ORDER BY runner""",
                (ingest, STALE_AFTER_S),
            )
        return [
            Heartbeat(runner=runner, protocol=protocol, pipelines=json.loads(names), figures=json.loads(rest))
            for runner, protocol, names, rest in rows
        ]

    def last(self, ingest: str) -> tuple[float, Mapping[str, Any]] | None:
        """The age and the figures of the latest one, fresh or not."""
        query = "SELECT abs({now} - at), figures FROM headrace_heartbeats WHERE ingest = ? ORDER BY 1 LIMIT 1"
        with self._database.transaction(read_only=True):
            rows = self._database.rows(query, (ingest,))
        return (rows[0][0], json.loads(rows[0][1])) if rows else None

    def terminate_stale(self, ingest: str) -> list[str]:
        """End the transactions of this ingest's pipelines that no fresh heartbeat vouches for.

        One that is frozen inside COPY keeps its locks whatever the server's time-outs say. A wrong guess
        costs only a retry.
        """
        alive = [client_name(ingest, name) for beat in self.fresh(ingest) for name in beat.pipelines]
        prefix = client_name(ingest, "")
        with self._database.transaction(read_only=True):
            return [name.removeprefix(prefix) for name in self._database.terminate_others(prefix, alive)]
