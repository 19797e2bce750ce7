"""The records of a benchmark: real flights in several shapes, repeated as needed with new numbers."""

import functools
import io
import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import fastavro
import msgspec

from benchmarks.flights import COUNT, TEXT_FIELDS, Flight, flights

_MOST_DISTINCT_BYTES = 128 << 20
SCHEMA_ID = 1


@dataclass(frozen=True)
class Shape:
    name: str
    # Gives a record's fields, less its number.
    of: Callable[[Flight], Mapping[str, Any]]
    # DuckDB's type for each field that holds objects or arrays.
    nested: Mapping[str, str] = field(default_factory=dict, compare=False)
    is_avro: bool = False


def _pick(flight: Flight, *names: str) -> Flight:
    return {name: flight[name] for name in names}


def _nest(flight: Flight) -> dict[str, Any]:
    def stop(airport: str, end: str) -> dict[str, Any]:
        times = {"planned": flight[f"sched_{end}_time"], "actual": flight[f"{end}_time"]}
        return {"airport": flight[airport], "time": times, "delay": flight[f"{end}_delay"]}

    return {
        **_pick(flight, "time_hour", "distance", "air_time"),
        "plane": _pick(flight, "carrier", "flight", "tailnum"),
        "day": [flight["year"], flight["month"], flight["day"]],
        "stops": [stop("origin", "dep"), stop("dest", "arr")],
    }


def padded(size: int) -> Shape:
    def pad(flight: Flight) -> Flight:
        missing = max(size - len(msgspec.json.encode(flight | {"padding": ""})), 0)
        # Random, or PostgreSQL would compress it to nothing; seeded, so that every run agrees.
        return flight | {"padding": random.Random(flight["id"]).randbytes(missing // 2 + 1).hex()[:missing]}

    return Shape(f"{size // 1000} KB" if size % 1000 == 0 else f"{size} bytes", pad)


FLIGHTS = Shape("flights", lambda flight: flight)
AVRO = Shape("Avro", lambda flight: flight, is_avro=True)
SMALL = Shape("100 bytes", lambda f: _pick(f, "carrier", "flight", "origin", "dest", "dep_delay", "distance"))
LARGE, HUGE = padded(10_000), replace(padded(1_000_000), name="1 MB")
NESTED = Shape(
    "nested",
    _nest,
    {
        "plane": "STRUCT(carrier VARCHAR, flight BIGINT, tailnum VARCHAR)",
        "day": "BIGINT[]",
        "stops": "STRUCT(airport VARCHAR, time STRUCT(planned BIGINT, actual BIGINT), delay BIGINT)[]",
    },
)


@functools.lru_cache(maxsize=4)
def _bodies(shape: Shape, most: int) -> list[bytes]:
    """The JSON of distinct records, each from just after its number."""
    bodies, size = [], 0
    for flight in itertools.islice(flights(), most):
        fields = dict(shape.of(flight))
        fields.pop("id", None)
        bodies.append(msgspec.json.encode(fields)[1:])
        if (size := size + len(bodies[-1])) > _MOST_DISTINCT_BYTES:
            break
    return bodies


@dataclass(frozen=True)
class Workload:
    """Records are numbered from 0 in `seq` (Pathway reserves `id`). Their values repeat with `period`."""

    count: int
    shape: Shape = FLIGHTS

    @property
    def period(self) -> int:
        return len(_bodies(self.shape, min(self.count, COUNT)))

    def payloads(self) -> Iterator[bytes]:
        bodies = itertools.cycle(_bodies(self.shape, min(self.count, COUNT)))
        return map(b'{"seq":%d,%b'.__mod__, zip(range(self.count), bodies, strict=False))

    def sent(self) -> Iterator[bytes]:
        """What the broker gets: the JSON, or the same values as Avro behind a registry's header."""
        if not self.shape.is_avro:
            return self.payloads()
        schema = fastavro.parse_schema(self.avro_schema)

        def encode(record: dict[str, Any]) -> bytes:
            fastavro.schemaless_writer(body := io.BytesIO(), schema, record)
            return SCHEMA_ID.to_bytes(5) + body.getvalue()

        return map(encode, self.records())

    @property
    def avro_schema(self) -> dict[str, Any]:
        types = {name: "string" if kind == "text" else "long" for name, kind in self.columns.items()}
        fields = [{"name": name, "type": ["null", its_type]} for name, its_type in types.items()]
        return {"type": "record", "name": "Flight", "fields": fields}

    def records(self) -> Iterator[dict[str, Any]]:
        return map(msgspec.json.decode, self.payloads())

    @property
    def columns(self) -> dict[str, str]:
        """PostgreSQL's type for each field."""
        types = dict.fromkeys(TEXT_FIELDS | {"padding"}, "text") | dict.fromkeys(self.shape.nested, "jsonb")
        return {name: types.get(name, "bigint") for name in next(self.records())}

    @property
    def batch(self) -> int:
        """How many records a rival takes at a time: 10,000, or 10 MB of them."""
        return max(min(10_000, 10_000_000 // len(next(self.payloads()))), 4)
