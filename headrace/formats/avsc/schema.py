"""Parses one Avro schema document. `names` then resolves the names that it uses.

It checks only what reading a payload depends on. Writers disagree on the rest, such as the characters of a
name or the type of a default, and a schema that was refused for those would make good records unreadable.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.formats.codec import BadSchema
from headrace.formats.values import show

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
# A string is matched too, so that the // of a URL is not taken for a comment.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_MOST_PRECISION = 2**31 - 1
# Each logical type, and the types or the sizes of a fixed that it may annotate.
_ANNOTATES: Mapping[str, tuple[str | int, ...]] = {
    "date": ("int",),
    "time-millis": ("int",),
    "time-micros": ("long",),
    "uuid": ("string", 16),
    "duration": (12,),
    **{
        f"{prefix}timestamp-{unit}": ("long",)
        for prefix in ("", "local-")
        for unit in ("millis", "micros", "nanos")
    },
}


@dataclass(eq=False, slots=True)
class Node:
    """One type of a schema. `type` is Avro's word for it, "union", or "reference" for a name in use."""

    type: str
    name: str = ""  # In full. Only a record, an enum, a fixed and a reference have one.
    labels: list[str] = field(default_factory=list)  # The names of the fields, or the symbols.
    children: list["Node"] = field(default_factory=list)  # The types of the fields, branches or items.
    size: int = 0
    logical_type: str | None = None  # Only one that is known and valid.
    precision: int = 0
    scale: int = 0
    namespace: str = ""  # Of a reference: the one that it appears in.

    def full_names(self) -> list[str]:
        """What a reference may mean, in order. As in Java, a name without a namespace is the fallback."""
        return list(dict.fromkeys([_full_name(self.name, self.namespace), self.name.removeprefix(".")]))


def invalid(why: str) -> BadSchema:
    return BadSchema(f"not an Avro schema: {why}")


class SchemaDocument:
    """The text of one file or registry entry. `source` names it in errors. Raises `BadSchema`."""

    def __init__(self, text: str, source: str = "") -> None:
        self.text = text
        self.source = source
        self.definitions: dict[str, list[Node]] = {}
        self.references: list[Node] = []
        try:
            self.root = self._parse(
                json.loads(_STRING_OR_COMMENT.sub(_blank_comment, text), strict=False), ""
            )
        except ValueError as error:
            raise invalid(f"{source}: {error}" if source else str(error)) from None
        except RecursionError:
            raise invalid("it is nested too deep") from None
        top_level = self.root.children if self.root.type == "union" else [self.root]
        # The definitions that are not inside another.
        self.listed = {node for node in top_level if node.name and node.type != "reference"}

    def undefined(self) -> set[str]:
        """The full names to look for in other documents."""
        wanted = (reference.full_names() for reference in self.references)
        return {name for names in wanted if self.definitions.keys().isdisjoint(names) for name in names}

    def _parse(self, schema: Any, namespace: str) -> Node:
        if isinstance(schema, list):
            branches = [self._parse(branch, namespace) for branch in schema]
            if any(branch.type == "union" for branch in branches):
                raise ValueError("a union holds another union")
            return Node("union", children=branches)
        if isinstance(schema, str):
            if schema in _PRIMITIVES:
                return Node(schema)
            self.references.append(reference := Node("reference", schema, namespace=namespace))
            return reference
        if not isinstance(schema, dict):
            raise ValueError(f"{show(schema)} is not a type" + '; write "null" in quotes' * (schema is None))
        match kind := _required(schema, "type", "an object"):
            case "record" | "error" | "enum" | "fixed":
                return self._define(schema, namespace)
            case "array" | "map":
                item = _required(schema, "items" if kind == "array" else "values", f"the type {kind}")
                return Node(kind, children=[self._parse(item, namespace)])
            case _ if kind in _PRIMITIVES:
                return _annotate(Node(kind), schema)
        return self._parse(kind, namespace)

    def _define(self, schema: Mapping[str, Any], namespace: str) -> Node:
        kind = "record" if schema["type"] == "error" else schema["type"]
        if not isinstance(name := schema.get("name"), str) or not name:
            raise ValueError(f"the type {kind} needs a name")
        own = schema.get("namespace")
        node = Node(kind, name := _full_name(name, own if isinstance(own, str) else namespace))
        self.definitions.setdefault(name, []).append(node)
        if kind == "fixed":
            if type(size := schema.get("size")) is not int or not 0 <= size < 2**31:
                raise ValueError(f"the size of {name} is not a number of bytes")
            node.size = size
            return _annotate(node, schema)
        if kind == "enum":
            symbols = schema.get("symbols")
            if not isinstance(symbols, list) or not all(isinstance(symbol, str) for symbol in symbols):
                raise ValueError(f"the symbols of {name} are not an array of strings")
            node.labels = symbols
            return node
        if not isinstance(fields := schema.get("fields"), list):
            raise ValueError(f"the fields of {name} are not an array")
        for each in fields:
            if not isinstance(each, dict) or not isinstance(label := each.get("name"), str):
                raise ValueError(f"a field of {name} has no name")
            declared = _required(each, "type", f"the field {label!r} of {name}")
            if declared in ("array", "map") and ("items" in each or "values" in each):
                raise ValueError(f'the field {label!r} of {name} needs "type": {{"type": "{declared}", ...}}')
            node.labels.append(label)
            node.children.append(self._parse(declared, name.rpartition(".")[0]))
        if len(set(node.labels)) < len(node.labels):
            raise ValueError(f"the fields of {name} need names that differ")
        return node


def _blank_comment(match: re.Match[str]) -> str:
    """Spaces take its place, so that an error still has the right line and column."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _required(schema: Mapping[str, Any], key: str, owner: str) -> Any:
    if key not in schema:
        raise ValueError(f'{owner} has no "{key}"')
    return schema[key]


def _full_name(name: str, namespace: str) -> str:
    return name.removeprefix(".") if "." in name or not namespace else f"{namespace}.{name}"


def _annotate(node: Node, schema: Mapping[str, Any]) -> Node:
    """As the specification says, a logical type that is unknown or invalid is ignored."""
    name = str(schema.get("logicalType"))
    if (node.size if node.type == "fixed" else node.type) in _ANNOTATES.get(name, ()):
        node.logical_type = name
    elif name == "decimal" and node.type in ("bytes", "fixed"):
        precision, scale = schema.get("precision", 0), schema.get("scale", 0)
        most = (8 * node.size - 1) * math.log10(2) if node.type == "fixed" else _MOST_PRECISION
        if type(precision) is type(scale) is int and 0 <= scale <= precision and 0 < precision <= most:
            node.logical_type, node.precision, node.scale = name, precision, scale
    return node
