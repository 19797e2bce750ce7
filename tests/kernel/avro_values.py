"""Avro types, and random payloads for them that no library would write all of."""

import struct

from tests.formats.writers import avro_bytes, logical, record
from tests.kernel.values import spoiled

_ENUM = {"type": "enum", "name": "E", "symbols": ["A", "B"]}
# The kernel leaves those that are "python's" alone.
SCHEMAS = {
    **{name: name for name in ("null", "boolean", "int", "long", "float", "double", "string", "bytes")},
    "enum": _ENUM,
    "fixed": {"type": "fixed", "name": "F", "size": 3},
    "decimal": logical("decimal", "bytes", precision=12, scale=2),
    "fine decimal": {"name": "F", **logical("decimal", "fixed", size=4, precision=9, scale=9)},
    "wide decimal": logical("decimal", "bytes", precision=38, scale=0),
    "uuid": logical("uuid", "string"),
    **{name: logical(name, "int") for name in ("date", "time-millis")},
    **{name: logical(name, "long") for name in ("time-micros", "timestamp-millis", "local-timestamp-micros")},
    "nullable": ["null", "string"],
    "union": ["null", "long", "string", _ENUM, record("Created", id="int"), record("Empty")],
    "struct": record(
        "S", x=["null", "double"], y={"type": "array", "items": "string"}, z=logical("date", "int")
    ),
    "list": {"type": "array", "items": ["null", record("S", x="boolean", y=logical("uuid", "string"))]},
    "map": {"type": "map", "values": {"type": "array", "items": "int"}},
    "chain": record("Link", x="int", next=["null", "Link"]),
    "python's nanoseconds": logical("timestamp-nanos", "long"),
    "python's duration": {"name": "F", **logical("duration", "fixed", size=12)},
    "python's fixed uuid": {"name": "F", **logical("uuid", "fixed", size=16)},
}
_NUMBERS = [0, -1, 2**31 - 1, 2**31, 2**63 - 1, -(2**63), 86_399_999, 86_400_000, 2_932_897, 253402300800000]
_DOUBLES = [0.0, -0.0, 0.1, 1.5, 1e16, 1e21, 1e-7, 5e-324, float("nan"), float("inf")]
_TEXTS = ["", "a", "a", 'é"\\\n\x01', "\0", "x" * 99, "2026-01-31T09:00:00Z", "1.5"]
_UUIDS = ["0123abcd-0000-4000-8000-00000000AB07", "0123abcd000040008000000000000007"]


def payloads_of(schema, chance, count):
    return [spoiled(chance, _written(schema, chance), bytes(range(256))) for _ in range(count)]


def _long(number):
    return avro_bytes("long", number)


def _sized(raw):
    return _long(len(raw)) + raw


def _written(schema, chance):
    if isinstance(schema, list):
        return _long(branch := chance.randrange(len(schema))) + _written(schema[branch], chance)
    details = schema if isinstance(schema, dict) else {"type": schema}
    match details["type"]:
        case "null":
            return b""
        case "boolean":
            return bytes([chance.randrange(2)])
        case "enum":
            return _long(chance.randrange(3))
        case "int" | "long":
            bound = 2 ** chance.randrange(50)
            return _long(chance.choice([chance.choice(_NUMBERS), *chance.choices(range(-bound, bound), k=3)]))
        case "float" | "double" as name:
            packed = struct.pack(f"<{name[0]}", chance.choice(_DOUBLES))
            return chance.choice([packed, chance.randbytes(len(packed))])
        case "string":
            return _sized(chance.choice(_UUIDS if "logicalType" in details else _TEXTS).encode())
        case "bytes":
            return _sized(chance.randbytes(chance.choice([0, 1, 2, 4, 5, 15, 16, 17])))
        case "fixed":
            return chance.randbytes(chance.randrange(details["size"] + 1)).rjust(details["size"], b"\0")
        case "record":
            return b"".join(_written(field["type"], chance) for field in details["fields"])
        case "array" | "map":
            return b"".join(_block(details, chance) for _ in range(chance.randrange(3))) + b"\0"
    return _written(SCHEMAS["chain"], chance)


def _block(details, chance):
    parts = ["string", details["values"]] if "values" in details else [details["items"]]
    count = chance.randrange(1, 3)
    items = b"".join(_written(part, chance) for part in parts * count)
    return chance.choice([_long(count) + items, _long(-count) + _sized(items)])
