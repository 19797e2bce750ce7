"""The records that a handler has emitted, from its commit until their broker has them.

They are numbered for each ingest, epoch and target. The counter's row stays locked until the commit, so they
become visible in the order of their numbers. A broker knows an epoch as one producer, so a checkpoint that is
reset or recreated starts from 1 under another name.
"""

import base64
import json
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from headrace_checkpoint.databases.base import Database

from .heartbeats import STALE_AFTER_S

# In the label of a destination that has an outbox.
EMITS = "that emits to"
_PAGE_RECORDS, _PAGE_BYTES = 500, 1 << 20
_OF_QUEUE = "WHERE ingest = ? AND epoch = ? AND target = ?"


class Emitted(NamedTuple):
    """A record for the topic that the option `emit` names `target`.

    An `Emitter` gets it with `timestamp_ms`, the time of sending by the metastore's clock.
    """

    target: str
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()
    timestamp_ms: int | None = None


class Queue(NamedTuple):
    """One epoch's records for one target: `stored` is the last number, and `relayed` the last one sent."""

    epoch: str
    target: str
    stored: int
    relayed: int
    mark: str


class EmittedRecords:
    """Those of one ingest. A method runs in the caller's transaction unless it says otherwise."""

    def __init__(self, database: Database, ingest: str) -> None:
        self._database = database
        self._ingest = ingest

    def add(self, records: Sequence[Emitted]) -> None:
        # Targets in one order, so that two publishes cannot deadlock on their counters.
        for target, group in groupby(sorted(records, key=attrgetter("target")), attrgetter("target")):
            some = list(group)
            epoch, last = self.reserve(target, len(some))
            self._database.run_many(
                "INSERT INTO headrace_outbox VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    (self._ingest, epoch, target, number, record.key, record.value, _pack(record.headers))
                    for number, record in enumerate(some, last - len(some) + 1)
                ),
            )

    def reserve(self, target: str, count: int) -> tuple[str, int]:
        """Take the next numbers. Returns the epoch and the last of them."""
        # Without a checkpoint the epoch is empty, and the delta is about to be refused.
        [(epoch, last)] = self._database.rows(
            """INSERT INTO headrace_relays VALUES (
                ?, coalesce((SELECT epoch FROM headrace_ingests WHERE ingest = ?), ''),
                ?, ?, 0, '', '', 0, {now})
            ON CONFLICT (ingest, epoch, target) DO UPDATE
            SET stored = headrace_relays.stored + excluded.stored RETURNING epoch, stored""",
            (self._ingest, self._ingest, target, count),
        )
        return epoch, last

    def queues(self) -> list[Queue]:
        """Oldest first."""
        query = """SELECT epoch, target, stored, relayed, mark FROM headrace_relays WHERE ingest = ?
            ORDER BY created_at"""
        return [Queue(*row) for row in self._database.rows(query, (self._ingest,))]

    def claim(self, queue: Queue, owner: str) -> bool:
        """Take the lease. It only saves work: the broker is what keeps two relays from repeating."""
        query = f"""UPDATE headrace_relays SET owner = ?, owned_at = {{now}}
            {_OF_QUEUE} AND (owner = ? OR abs({{now}} - owned_at) > ?)"""
        return bool(self._database.run(query, (owner, *self._key(queue), owner, STALE_AFTER_S)))

    def renew(self, queue: Queue, owner: str, mark: str | None = None) -> bool:
        """False if another has had the lease since, and so may have sent what the owner does not know of."""
        query = f"""UPDATE headrace_relays SET owned_at = {{now}}, mark = coalesce(?, mark)
            {_OF_QUEUE} AND owner = ?"""
        return bool(self._database.run(query, (mark, *self._key(queue), owner)))

    def release(self, owner: str) -> None:
        query = "UPDATE headrace_relays SET owner = '', owned_at = 0 WHERE ingest = ? AND owner = ?"
        self._database.run(query, (self._ingest, owner))

    def page(self, queue: Queue) -> list[tuple[int, Emitted]]:
        """The next few with their numbers, bounded in count and in bytes."""
        sizes = f"""SELECT number, coalesce(length(payload), 0) FROM headrace_outbox {_OF_QUEUE}
            AND number > ? ORDER BY number LIMIT {_PAGE_RECORDS}"""
        last, room = 0, _PAGE_BYTES
        for number, size in self._database.rows(sizes, (*self._key(queue), queue.relayed)):
            if room > 0:
                last, room = number, room - size
        query = f"""SELECT number, payload, key, headers, {{now}} FROM headrace_outbox {_OF_QUEUE}
            AND number > ? AND number <= ? ORDER BY number"""
        return [
            (number, Emitted(queue.target, payload, key, _unpack(headers), round(now_s * 1000)))
            for number, payload, key, headers, now_s in self._database.rows(
                query, (*self._key(queue), queue.relayed, last)
            )
        ]

    def forget(self, queue: Queue, through: int) -> None:
        """The broker has these, or has refused them."""
        key = self._key(queue)
        query = f"UPDATE headrace_relays SET relayed = ? {_OF_QUEUE} AND relayed < ?"
        self._database.run(query, (through, *key, through))
        self._database.run(f"DELETE FROM headrace_outbox {_OF_QUEUE} AND number <= ?", (*key, through))

    def renumber(self, queue: Queue, *, above: int) -> None:
        """Move the unsent records, and all later ones, past the numbers that the broker has seen."""
        key = self._key(queue)
        [(stored,)] = self._database.rows(f"SELECT stored FROM headrace_relays {_OF_QUEUE} {{lock}}", key)
        shift = max(above, stored)  # Past our own too, so that no two rows have one number meanwhile.
        query = f"UPDATE headrace_relays SET stored = stored + ?, relayed = relayed + ? {_OF_QUEUE}"
        self._database.run(query, (shift, shift, *key))
        self._database.run(f"UPDATE headrace_outbox SET number = number + ? {_OF_QUEUE}", (shift, *key))

    def remove(self, queue: Queue, number: int) -> bool:
        """False if another relay has done so."""
        query = f"DELETE FROM headrace_outbox {_OF_QUEUE} AND number = ?"
        return bool(self._database.run(query, (*self._key(queue), number)))

    def _key(self, queue: Queue) -> tuple[str, str, str]:
        return self._ingest, queue.epoch, queue.target


def _pack(headers: Sequence[tuple[str, bytes]]) -> str:
    return json.dumps([(name, base64.b64encode(value).decode()) for name, value in headers])


def _unpack(text: str) -> tuple[tuple[str, bytes], ...]:
    return tuple((name, base64.b64decode(value)) for name, value in json.loads(text))
