"""Describes columns and Avro schemas to the kernel, whose `python.rs` reads these attributes."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.contracts.columns import Kind, Type

from .avsc.schema import Node
from .base import Read
from .conversions import Conversion

# A schema may refer to itself, or use a large type many times. What lies beyond these is left to Python.
_MOST_LEVELS, _MOST_NODES = 24, 20_000


class NativeType(NamedTuple):
    """For a kind that it does not know, the kernel vouches only for nulls."""

    kind: str
    bits: int = 64
    length: int | None = None
    scale: int | None = None
    as_text: bool = False
    shortest_only: bool = False
    source: str = ""
    truncated: bool = False
    parts: Sequence[tuple[str, "NativeType"]] = ()


class NativeRead(NamedTuple):
    path: Sequence[str] | None
    to: NativeType
    nullable: bool
    has_default: bool
    takes_objects: bool
    is_kept: bool


class NativeSchema(NamedTuple):
    type: str
    labels: Sequence[str] = ()
    children: Sequence["NativeSchema"] = ()
    size: int | None = None
    scale: int = 0


_ONLY_NULLS = NativeType(Kind.UNKNOWN)


def native_read(read: Read, declared: Type | None = None, conversion: Conversion | None = None) -> NativeRead:
    column = read.column
    if not read.is_kept:
        to = _ONLY_NULLS if column.type.kind is Kind.UNKNOWN else NativeType("ignored")
    elif any(read.dropped):
        to = _ONLY_NULLS
    elif declared and conversion:
        to = _converted(column.type, declared, conversion)
    else:
        to = _native_type(column.type)
    return NativeRead(read.path, to, column.nullable, column.has_default, read.takes_objects, read.is_kept)


def _converted(stored: Type, declared: Type, conversion: Conversion) -> NativeType:
    if stored.kind is not declared.kind or stored.kind is Kind.JSON:
        return _ONLY_NULLS
    if (stored.kind, conversion.source) == (Kind.DECIMAL, "base64"):  # It has its writer's scale.
        return _ONLY_NULLS
    # A zone changes only a time that has none, which the kernel doubts.
    to = _native_type(stored)
    return to._replace(source=conversion.source or to.source, truncated=conversion.truncated)


def _native_type(to: Type) -> NativeType:
    if not to.holds_numerals or (to.as_text and to.kind is not Kind.UUID) or (to.scale or 0) < 0:
        return _ONLY_NULLS
    parts = [("", to.item)] if to.item else to.fields
    return NativeType(
        kind=to.kind,
        bits=to.bits,
        length=to.length,
        scale=to.scale,
        # Of PostgreSQL's two types for JSON, the one that keeps the text is the one that holds a NUL.
        as_text=to.holds_nul if to.kind is Kind.JSON else to.as_text,
        shortest_only=to.shortest_only,
        source="number" if to.spells else "text" if to.kind is Kind.DECIMAL and not to.numbers_only else "",
        parts=[(name, _native_type(its_type)) for name, its_type in parts],
    )


def native_schema(root: Node) -> NativeSchema:
    """An Avro schema as a tree, with the named branches of a union labelled as `AvroReader` does."""
    left = _MOST_NODES

    def describe(node: Node, ancestors: tuple[Node, ...]) -> NativeSchema:
        nonlocal left
        left -= 1 + len(node.labels)
        is_text = all(label == label.encode(errors="replace").decode() for label in (node.name, *node.labels))
        is_beyond = left < 0 or len(ancestors) > _MOST_LEVELS or ancestors.count(node) > 1
        if is_beyond or not is_text or (node.logical_type, node.type) == ("uuid", "fixed"):
            return NativeSchema("unknown")
        children = [describe(child, (*ancestors, node)) for child in node.children]
        if node.type == "union" and sum(child.type != "null" for child in node.children) > 1:
            children = [
                NativeSchema("record", [child.name], [its]) if child.name and its.type != "unknown" else its
                for child, its in zip(node.children, children, strict=True)
            ]
        size = min(node.size, 2**31) if node.type == "fixed" else None
        return NativeSchema(node.logical_type or node.type, node.labels, children, size, node.scale)

    return describe(root, ())
