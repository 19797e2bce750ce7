"""The records of a benchmark, the tables that receive them, and the audit of those tables."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import psycopg

from benchmarks.flights import TEXT_FIELDS, Flight, flights


class Fingerprint(NamedTuple):
    rows: int
    distinct_ids: int
    checksum: int


@dataclass(frozen=True)
class Workload:
    count: int
    record_bytes: int | None = None

    def records(self) -> Iterator[Flight]:
        """Yield the flights, over again as often as needed, with unique ids."""
        repeated = itertools.chain.from_iterable(flights() for _ in range(self.count))
        for id, flight in enumerate(itertools.islice(repeated, self.count)):
            flight["id"] = id
            if self.record_bytes is not None:
                flight["padding"] = ""
                missing = max(self.record_bytes - len(msgspec.json.encode(flight)), 0)
                # Random, or PostgreSQL would compress it to nothing; seeded, so that every pass agrees.
                flight["padding"] = random.Random(id).randbytes(missing // 2 + 1).hex()[:missing]
            yield flight

    def payloads(self) -> Iterator[bytes]:
        return map(msgspec.json.encode, self.records())

    def create_table(self, connection: psycopg.Connection[Any], table: str) -> None:
        columns = ", ".join(
            f'"{name}" {"text" if name in TEXT_FIELDS | {"padding"} else "bigint"}'
            for name in next(self.records())
        )
        connection.execute(f"CREATE TABLE {table} ({columns})".encode())

    def expected(self, connection: psycopg.Connection[Any]) -> Fingerprint:
        """Return the fingerprint of the records, stored without a broker or JSON on the way."""
        self.create_table(connection, "expected")
        with connection.cursor().copy("COPY expected FROM STDIN") as copy:
            for record in self.records():
                copy.write_row(tuple(record.values()))
        return fingerprint_and_drop(connection, "expected")


def fingerprint_and_drop(connection: psycopg.Connection[Any], table: str) -> Fingerprint:
    # A row's text holds every value and tells NULL from empty text. A sum ignores the rows' order.
    query = f"SELECT count(*), count(DISTINCT id), sum(hashtextextended(t::text, 0)) FROM {table} t"
    ((rows, distinct_ids, checksum),) = connection.execute(query.encode())
    connection.execute(f"DROP TABLE {table}".encode())
    return Fingerprint(rows, distinct_ids, int(checksum or 0))
