"""Builds the column types of a schema's top-level fields, for any schema language, within a size limit."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from headrace.contracts.columns import Kind, Type

S = TypeVar("S")

JSON = Type(kind=Kind.JSON)
# A record that uses another twice, which uses a third twice and so on, doubles in size with each level.
_MOST_LEAVES = 1000
_MOST_STEPS = 200_000  # For all of a schema's fields together.
_MOST_LEVELS = 32


@dataclass(frozen=True, slots=True)
class Struct(Generic[S]):
    """`identity` is equal for two uses of one definition, which is how recursion is found."""

    identity: Hashable
    fields: Iterable[tuple[str, S]]


@dataclass(frozen=True, slots=True)
class Collection(Generic[S]):
    """An array or a map."""

    kind: Kind
    item: S


class _TooLarge(Exception):
    pass


class TypeBuilder(Generic[S]):
    """`describe` gives one level of a part of the schema, or None for a part that is always null."""

    def __init__(self, describe: Callable[[S], Type | Struct[S] | Collection[S] | None]) -> None:
        self._describe = describe
        self._steps = 0
        self._leaves = 0

    def field_types(self, root: Struct[S]) -> dict[str, Type]:
        types = {}
        for name, part in root.fields:
            self._leaves = 0
            try:
                to = self._build(part, (root.identity,))
            except _TooLarge:
                to = JSON
            if to:
                types[name] = to
        return types

    def _build(self, part: S, parents: tuple[Hashable, ...]) -> Type | None:
        self._steps += 1
        if self._steps > _MOST_STEPS and len(parents) > 1:
            raise _TooLarge
        shape = self._describe(part)
        if shape is None:
            return None
        if isinstance(shape, Type):
            return self._leaf(shape)
        if len(parents) > _MOST_LEVELS:
            return self._leaf(JSON)
        if isinstance(shape, Collection):
            return Type(kind=shape.kind, item=self._build(shape.item, (*parents, None)) or self._leaf(JSON))
        if shape.identity in parents:
            return self._leaf(JSON)
        parents = (*parents, shape.identity)
        fields = tuple((name, to) for name, inner in shape.fields if (to := self._build(inner, parents)))
        return Type(kind=Kind.STRUCT, fields=fields) if fields else self._leaf(JSON)

    def _leaf(self, to: Type) -> Type:
        self._leaves += 1
        if self._leaves > _MOST_LEAVES:
            raise _TooLarge
        return to
