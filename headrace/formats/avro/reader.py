"""Avro's binary encoding, read by one function for each type of the schema.

fastavro's reader is not used because it trusts the payload: it takes an index of -1 for the last symbol,
rounds a decimal to its precision, follows a forged count until the memory is full, and crashes the process on
deep nesting. Nor can it say in which field it failed.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias
from uuid import UUID

from headrace.formats import logical
from headrace.formats.avsc.schema import Node
from headrace.formats.cursor import Cursor, utf8
from headrace.formats.errors import Malformed, too_deep
from headrace.formats.values import show

# Nulls and records take no bytes, so the payload's length alone does not bound how many values it claims.
_FREE_VALUES, _VALUES_PER_BYTE = 16_384, 4
DURATION_PARTS = ("months", "days", "milliseconds")


class _Input(Cursor):
    __slots__ = ("allowance", "depth", "max_depth")

    def __init__(self, data: bytes, at: int, max_depth: int) -> None:
        super().__init__(data, at)
        self.allowance = _FREE_VALUES + _VALUES_PER_BYTE * len(data)
        self.depth = 0
        self.max_depth = max_depth

    def spend(self, values: int) -> None:
        self.allowance -= values
        if self.allowance < 0:
            raise Malformed(f"it claims more values than a payload of {self.end:,} bytes can hold")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > self.max_depth:
            raise too_deep(self.max_depth)


Read: TypeAlias = Callable[[_Input], Any]


def _boolean(source: _Input) -> bool:
    if (byte := source.take(1)[0]) > 1:
        raise Malformed(f"the byte {byte} is neither true nor false")
    return byte == 1


def _int(source: _Input) -> int:
    if not -(2**31) <= (number := source.zigzag()) < 2**31:
        raise Malformed(f"{number} is out of range for an int")
    return number


def _string(source: _Input) -> str:
    return utf8(source.take(source.zigzag()))


def _duration(raw: bytes) -> dict[str, int]:
    return dict(zip(DURATION_PARTS, struct.unpack("<III", raw), strict=True))


_PRIMITIVES: Mapping[str, Read] = {
    "null": lambda source: None,
    "boolean": _boolean,
    "int": _int,
    "long": Cursor.zigzag,
    "float": lambda source: struct.unpack("<f", source.take(4))[0],
    "double": lambda source: struct.unpack("<d", source.take(8))[0],
    "bytes": lambda source: source.take(source.zigzag()),
    "string": _string,
}

_LOGICAL: Mapping[str, Callable[[Any], Any]] = {
    "date": logical.day,
    "time-millis": partial(logical.time_of_day, per_s=10**3),
    "time-micros": partial(logical.time_of_day, per_s=10**6),
    "uuid": lambda value: UUID(bytes=value) if isinstance(value, bytes) else logical.uuid(value),
    "duration": _duration,
    **{
        f"{prefix}timestamp-{unit}": partial(logical.timestamp, per_s=per_s, local=bool(prefix))
        for prefix in ("", "local-")
        for unit, per_s in (("millis", 10**3), ("micros", 10**6), ("nanos", 10**9))
    },
}


class AvroReader:
    """Reads the payloads of one schema, whose names are resolved."""

    def __init__(self, schema: Node) -> None:
        self._records: dict[Node, Read] = {}
        self._read = self._compile(schema)

    def read(self, payload: bytes, start: int, max_depth: int) -> Any:
        """The one value that fills the payload from `start` on. Raises `Malformed`."""
        source = _Input(payload, start, max_depth)
        try:
            value = self._read(source)
        except RecursionError:
            raise Malformed(f"it is nested too deep to read; max_depth is {max_depth}") from None
        if left := source.end - source.at:
            raise Malformed(
                f"{left:,} bytes follow the value, so it was probably written with another schema"
            )
        return value

    def _compile(self, schema: Node) -> Read:
        read = self._underlying(schema)
        if schema.logical_type is None:
            return read
        convert = _LOGICAL.get(schema.logical_type) or partial(logical.decimal, scale=schema.scale)
        return lambda source: convert(read(source))

    def _underlying(self, schema: Node) -> Read:
        match schema.type:
            case "record":
                return self._records.get(schema) or self._record(schema)
            case "union":
                return self._union(schema.children)
            case "enum":
                return partial(_choose, "symbol", schema.labels)
            case "fixed":
                return lambda source: source.take(schema.size)
            case "array":
                return partial(_array, self._compile(schema.children[0]))
            case "map":
                return partial(_map, self._compile(schema.children[0]))
            case primitive:
                return _PRIMITIVES[primitive]

    def _record(self, schema: Node) -> Read:
        fields: dict[str, Read] = {}

        def read_record(source: _Input) -> dict[str, Any]:
            source.descend()
            source.spend(len(fields))
            record = {}
            for name, read in fields.items():
                try:
                    record[name] = read(source)
                except Malformed as error:
                    raise error.in_field(name) from None
            source.depth -= 1
            return record

        self._records[schema] = read_record  # Before its fields, which may refer to it.
        for name, child in zip(schema.labels, schema.children, strict=True):
            fields[name] = self._compile(child)
        return read_record

    def _union(self, schemas: list[Node]) -> Read:
        branches = [self._compile(schema) for schema in schemas]
        # Created{id} and Deleted{id} would look the same without their names.
        if sum(schema.type != "null" for schema in schemas) > 1:
            branches = [
                partial(_labelled, schema.name, read) if schema.name else read
                for schema, read in zip(schemas, branches, strict=True)
            ]
        return lambda source: _choose("branch", branches, source)(source)


def _choose(what: str, choices: list[Any], source: _Input) -> Any:
    if not 0 <= (index := source.zigzag()) < len(choices):
        raise Malformed(f"the schema has no {what} number {index}")
    return choices[index]


def _labelled(name: str, read: Read, source: _Input) -> dict[str, Any]:
    source.descend()
    value = read(source)
    source.depth -= 1
    return {name: value}


def _blocks(source: _Input) -> Iterator[int]:
    """The number of items in each block of an array or a map."""
    source.descend()
    while count := source.zigzag():
        source.spend(abs(count))
        end = source.zigzag() + source.at if count < 0 else None
        yield abs(count)
        if end not in (None, source.at):
            raise Malformed("a block's items do not fill its stated size")
    source.depth -= 1


def _array(read: Read, source: _Input) -> list[Any]:
    items: list[Any] = []
    for count in _blocks(source):
        try:
            for _ in range(count):
                items.append(read(source))
        except Malformed as error:
            raise error.in_item(len(items)) from None
    return items


def _map(read: Read, source: _Input) -> dict[str, Any]:
    items: dict[str, Any] = {}
    for count in _blocks(source):
        for _ in range(count):
            if (key := _string(source)) in items:
                raise Malformed(f"the key {show(key)} appears twice")
            try:
                items[key] = read(source)
            except Malformed as error:
                raise error.in_item(key) from None
    return items
