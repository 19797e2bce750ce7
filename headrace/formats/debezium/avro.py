"""Avro from Connect's converters, read as Connect's own schema and the values that JSON would have."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from headrace.formats.avro.reader import AvroReader
from headrace.formats.avsc.names import resolve
from headrace.formats.avsc.schema import Node, SchemaDocument
from headrace.formats.codec import BadSchema, Codec
from headrace.formats.registry.client import Document

from .schemas import MISMATCH, ConnectSchema

_TYPES = {"int": "int32", "long": "int64", "enum": "string", "fixed": "bytes", "record": "struct"}


class ConnectCodec(Codec):
    """`read` gives what `describe` made of the schema, and the value."""

    def __init__(
        self, describe: Callable[[ConnectSchema], object], max_depth: int, documents: Sequence[Document]
    ) -> None:
        *others, own = (SchemaDocument(text, name) for name, text in documents)
        root = resolve(own, others)
        self._max_depth = max_depth
        try:
            named: dict[str, ConnectSchema] = {}
            schemas = [_connect_schema(json.loads(each.text), named, "") for each in documents]
            self._described = describe(schemas[-1])
            _drop_logical_types(root, set())
            self._reader = AvroReader(root)
        except MISMATCH as error:
            raise BadSchema(f"not one of Kafka Connect: {error!r}") from None

    def read(self, payload: bytes, start: int) -> Any:
        return self._described, self._reader.read(payload, start, self._max_depth)


def _drop_logical_types(node: Node, seen: set[Node]) -> None:
    """Avro's own conversions would refuse an infinite date."""
    if node not in seen:
        seen.add(node)
        node.logical_type = None
        for child in node.children:
            _drop_logical_types(child, seen)


def _connect_schema(avro: Any, named: dict[str, ConnectSchema], namespace: str) -> ConnectSchema:
    if isinstance(avro, list):
        [avro] = [branch for branch in avro if branch != "null"]
    if isinstance(avro, str):
        known = named.get(f"{namespace}.{avro}") or named.get(avro)
        if known:
            return ConnectSchema(known.type, "", known.name, known.parameters, known.fields)
        return ConnectSchema(_TYPES.get(avro, avro))
    if not isinstance(avro["type"], str):
        return _connect_schema(avro["type"], named, namespace)
    schema = ConnectSchema(
        type=avro.get("connect.type") or _TYPES.get(avro["type"], avro["type"]),
        name=avro.get("connect.name"),
        parameters={name: str(text) for name, text in avro.get("connect.parameters", {}).items()},
    )
    if name := avro.get("name"):
        namespace, _, name = f"{avro.get('namespace', namespace)}.{name}".rpartition(".")
        namespace = avro["name"].rpartition(".")[0] or namespace
        schema.name = schema.name or f"{namespace}.{name}".lstrip(".")
        for field in avro.get("fields", ()):
            schema.fields.append(_connect_schema(field["type"], named, namespace))
            schema.fields[-1].field = field["name"]
        named[f"{namespace}.{name}"] = schema
    if "items" in avro:
        schema.items = _connect_schema(avro["items"], named, namespace)
    return schema
