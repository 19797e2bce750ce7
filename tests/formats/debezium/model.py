"""A PostgreSQL table under concurrent transactions, and what a Debezium that gets killed sends of it."""

import random
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from headrace.contracts import Envelope
from tests.support.debezium import COMMITTED_MS, Table
from tests.support.debezium import field as column

UNAVAILABLE = "__debezium_unavailable_value"
TOASTED = ("body", "scan")
ORDERS = Table("orders", column("id", "int32"), column("n", "int32"), *(column(c, "string") for c in TOASTED))
Row = dict[str, Any]
Record = tuple[Envelope, bytes | None]


@dataclass
class Transaction:
    """`rows` has None for a deleted key. It holds the locks on all of them."""

    rows: dict[int, Row | None] = field(default_factory=dict)
    changes: list[tuple[int, str, Row | None, int | None]] = field(default_factory=list)


class Source:
    """`kinds` are the statements to choose from. `rows` is what the table ends with."""

    def __init__(self, chance: random.Random, kinds: list[str], *, partitions: int, keys: int = 6) -> None:
        self.rows: dict[int, Row] = {}
        self._partitions = partitions
        self._chance, self._kinds, self._keys = chance, kinds, range(keys)
        self._lsns, self._values = count(1), count()
        self._now_ms, self._last_commit = COMMITTED_MS, 0
        self._open: list[Transaction] = []
        self._stream: list[list[tuple[int, Record]]] = []  # For each statement, its records' partitions too.

    def capture(self, statements: int, *, kills: int) -> list[list[Record]]:
        """The records of each partition: a snapshot, and the stream with its repeats."""
        self._run(15)
        topic: list[list[Record]] = [[] for _ in range(self._partitions)]
        lsn, self._stream = next(self._lsns), []
        lag_ms = self._chance.choice([0, 500])  # A snapshot takes its time after it has fixed what it sees.
        self._now_ms += lag_ms
        for row in self.rows.values():
            partition, record = self._record("r", row, lsn)
            topic[partition].append(record)
        self._now_ms -= lag_ms
        self._run(statements)
        while self._open:
            self._commit(self._open.pop())
        offset = 0
        for _ in range(kills):
            last = self._chance.randint(offset, len(self._stream))
            stored = self._chance.randint(offset, last)
            # What the producer had not flushed reaches some partitions, and each without a gap.
            ends = [self._chance.randint(stored, last) for _ in topic]
            for number in range(offset, last):
                for partition, record in self._stream[number]:
                    topic[partition] += [record] * (number < ends[partition])
            offset = stored
        for records in self._stream[offset:]:
            for partition, record in records:
                topic[partition].append(record)
        return topic

    def _run(self, statements: int) -> None:
        chance = self._chance
        for _ in range(statements):
            if (len(self._open) < 3 and chance.random() < 0.5) or not self._open:
                self._open.append(Transaction())
            self._execute(chance.choice(self._open), chance.choice(self._kinds))
            if chance.random() < 0.5:
                self._commit(self._open.pop(chance.randrange(len(self._open))))

    def _execute(self, transaction: Transaction, kind: str) -> None:
        chance = self._chance
        if kind == "truncate":
            for other in [each for each in self._open if each is not transaction]:
                self._open.remove(other)
                self._commit(other)
            transaction.rows = dict.fromkeys(self._keys)
            transaction.changes.append((next(self._lsns), "t", None, None))
            return
        locked = {key for other in self._open if other is not transaction for key in other.rows}
        seen = self.rows | transaction.rows
        if not (free := [key for key in self._keys if key not in locked]):
            return
        old, lsn = seen.get(key := chance.choice(free)), next(self._lsns)
        new = {"id": key, "n": next(self._values), **{name: f"v{next(self._values)}" for name in TOASTED}}
        if old is None or kind == "delete":
            transaction.rows[key] = None if old else new
            transaction.changes.append((lsn, "d" if old else "c", new, None))
            return
        kept = [name for name in TOASTED if kind.endswith("toast") and chance.random() < 0.7]
        unused = [each for each in free if not seen.get(each)]
        if kind.startswith("move") and unused:
            new["id"], transaction.rows[key] = chance.choice(unused), None
        transaction.rows[new["id"]] = new | {name: old[name] for name in kept}
        sent = new | dict.fromkeys(kept, UNAVAILABLE)
        transaction.changes.append((lsn, "u", sent, key if key != new["id"] else None))

    def _commit(self, transaction: Transaction) -> None:
        self._now_ms += self._chance.choice([0, 1, 3000])
        self.rows = {key: row for key, row in (self.rows | transaction.rows).items() if row}
        for lsn, op, row, old_key in transaction.changes:
            if row and old_key is not None:
                records = [
                    *self._delete(old_key, lsn, {"__debezium.newkey": row["id"]}),
                    self._record("c", row, lsn, {"__debezium.oldkey": old_key}),
                ]
            else:
                records = self._delete(row["id"], lsn) if row and op == "d" else [self._record(op, row, lsn)]
            self._stream.append(records)
        self._last_commit = next(self._lsns)

    def _delete(self, key: int, lsn: int, keys: dict[str, int] | None = None) -> list[tuple[int, Record]]:
        partition, delete = self._record("d", {"id": key, "n": 0, **dict.fromkeys(TOASTED, "")}, lsn, keys)
        return [(partition, delete), (partition, (delete[0], None))]

    def _record(
        self, op: str, row: Row | None, lsn: int, keys: dict[str, int] | None = None
    ) -> tuple[int, Record]:
        place = {"ts_ms": self._now_ms} | (
            {} if op == "r" else {"sequence": f'["{self._last_commit}","{lsn}"]'}
        )
        headers = [(name, b'{"id":%d}' % key) for name, key in (keys or {}).items()]
        envelope = Envelope(row and ORDERS.key(id=row["id"]), self._now_ms, headers)
        partition = row["id"] % self._partitions if row else self._chance.randrange(self._partitions)
        return partition, (envelope, ORDERS.value(op, row, lsn, **place))
