"""Resolves the names in an Avro schema, within its own document and across others."""

from collections.abc import Sequence

from headrace.formats.codec import BadSchema

from .schema import Node, SchemaDocument, invalid


class UndefinedName(BadSchema):
    """No document defines a name that the schema uses."""


def resolve(document: SchemaDocument, others: Sequence[SchemaDocument] = ()) -> Node:
    """Replace each reference that the document's root leads to with its definition, and return the root.

    A name may be used before it is defined. It may be defined several times, but if it is used, then the
    definitions that it could mean must agree. Raises `BadSchema`.
    """
    top = Node("union", children=[document.root])
    pending, seen = [(top, document)], set()
    to_compare: dict[tuple[Node, Node], str] = {}
    while pending:
        node, home = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        for index, child in enumerate(node.children):
            found = _definitions(child, home, [document, *others]) if child.type == "reference" else []
            pending += found or [(child, home)]
            if found:
                node.children[index], first_home = found[0]
                for other, other_home in found[1:]:
                    sources = dict.fromkeys(filter(None, [first_home.source, other_home.source]))
                    to_compare[node.children[index], other] = " and ".join(sources)
    for (first, other), where in to_compare.items():
        if not _are_equal(first, other):
            place = f", in {where}" if where else ""
            raise invalid(f"{first.name} has two definitions that differ{place}. Keep the writer's")
    return top.children[0]


def main_definition(document: SchemaDocument) -> Node | None:
    """In an array of definitions, the only one that no other uses. Call it after `resolve`."""
    definitions = document.root.children
    if document.root.type != "union" or not document.listed.issuperset(definitions):
        return None
    used = {inner.name for node in definitions for inner in _parts(node) if inner.name != node.name}
    unused = [node for node in definitions if node.name not in used]
    return unused[0] if len(unused) == 1 else None


def _definitions(
    reference: Node, home: SchemaDocument, documents: Sequence[SchemaDocument]
) -> list[tuple[Node, SchemaDocument]]:
    for name in reference.full_names():
        for scope in ([home], documents):
            found = [(node, each) for each in scope for node in each.definitions.get(name, ())]
            # A file that is there to define the name counts for more than a copy inside another schema.
            listed = [(node, each) for node, each in found if each is not home and node in each.listed]
            if found:
                return listed or found
    user = f", which {home.source} uses," if home.source else ""
    raise UndefinedName(f"not an Avro schema: the type {reference.full_names()[0]!r}{user} is not defined")


def _parts(node: Node) -> set[Node]:
    parts: set[Node] = set()
    latest = {node}
    while latest := {child for each in latest for child in each.children} - parts:
        parts |= latest
    return parts


def _are_equal(first: Node, second: Node) -> bool:
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is not b and pair not in seen:
            seen.add(pair)
            if _outline(a) != _outline(b):
                return False
            pending += zip(a.children, b.children, strict=True)
    return True


def _outline(node: Node) -> tuple[object, ...]:
    details = node.size, node.logical_type, node.precision, node.scale
    return node.type, node.name, node.labels, len(node.children), details
