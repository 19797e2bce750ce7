"""The column types of an Avro schema's fields, which match the values that `reader` gives."""

from headrace.contracts.columns import Kind, Type
from headrace.formats.avsc.schema import Node
from headrace.formats.field_types import JSON, Collection, Struct, TypeBuilder

from .reader import DURATION_PARTS

_MOST_DECLARED_DIGITS = 38  # What every destination has a decimal type for.
_KINDS = {
    "boolean": Kind.BOOLEAN,
    "date": Kind.DATE,
    "uuid": Kind.UUID,
    **dict.fromkeys(["int", "long"], Kind.INTEGER),
    **dict.fromkeys(["float", "double"], Kind.FLOAT),
    **dict.fromkeys(["bytes", "fixed"], Kind.BYTES),
    **dict.fromkeys(["string", "enum", "timestamp-nanos", "local-timestamp-nanos"], Kind.TEXT),
    **dict.fromkeys(["time-millis", "time-micros"], Kind.TIME),
    **dict.fromkeys(["timestamp-millis", "timestamp-micros"], Kind.TIMESTAMP),
    **dict.fromkeys(["local-timestamp-millis", "local-timestamp-micros"], Kind.LOCAL_TIMESTAMP),
}


def field_types(schema: Node) -> dict[str, Type]:
    root = _describe(schema)
    if schema.type == "union" and root is JSON:
        # The reader labels each named branch, so the labels are the top-level fields.
        root = Struct(schema, [(branch.name, branch) for branch in schema.children if branch.name])
    return TypeBuilder(_describe).field_types(root) if isinstance(root, Struct) else {}


def _describe(node: Node) -> Type | Struct[Node] | Collection[Node] | None:
    match node.logical_type or node.type:
        case "null":
            return None
        case "union":
            branches = [branch for branch in node.children if branch.type != "null"]
            if len(branches) == 1:
                return _describe(branches[0])
            return JSON if branches else None
        case "record":
            return Struct(node, zip(node.labels, node.children, strict=True))
        case "array" | "map":
            return Collection(Kind(node.type), node.children[0])
        case "duration":
            return Struct(node, [(part, Node("long")) for part in DURATION_PARTS])
        case "decimal" if node.precision > _MOST_DECLARED_DIGITS:
            return Type(kind=Kind.DECIMAL)
        case "decimal":
            return Type(kind=Kind.DECIMAL, length=node.precision, scale=node.scale)
        case name:
            return Type(kind=_KINDS[name])
