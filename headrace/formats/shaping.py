"""Choosing records and fields without Python: `where`, then `drop`, `select` and `flatten`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace.contracts import Option, Reject
from headrace.contracts.columns import Kind, Type
from headrace.contracts.options import count, flag

from .expressions import Expression, Path, condition, expression
from .lists import split_list
from .values import show

SEPARATOR = "_"
_ANY_DEPTH = 1000
_MISSING = object()


def _items(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [*split_list(str(value), quotes="\"'`")]


def _selection(value: object) -> dict[str, Expression]:
    pairs = list(value.items()) if isinstance(value, Mapping) else list(map(_named, _items(value)))
    selected: dict[str, Expression] = {}
    for name, written in pairs:
        found = expression(written)
        if name is None and found.path is None:
            raise ValueError(f"a name for {found.text!r}, as in name={found.text}")
        name = SEPARATOR.join(found.path or ()) if name is None else name
        if not (name and isinstance(name, str)) or name in selected:
            raise ValueError(f"names that differ and are not empty, unlike {name!r}")
        selected[name] = found
    if not selected:
        raise ValueError("fields, such as id,country=user.geo.cc")
    return selected


def _named(item: object) -> tuple[str | None, object]:
    named = re.fullmatch(r"""\s*("[^"]*"|[^=:<>!'"`\[({]*?)\s*[=:](?!=)(.*)""", str(item), re.DOTALL)
    return (named[1].strip('"'), named[2]) if named else (None, item)


def _paths(value: object) -> list[Path]:
    # A path passes through arrays whether or not it says so.
    paths = [expression(re.sub(r"\[\*?\]", "", str(item))).path for item in _items(value)]
    if None in paths:
        raise ValueError("fields or paths, such as password,user.email")
    return [path for path in paths if path]


def _depth(value: object) -> int:
    try:
        return count(value)
    except ValueError:
        try:
            return _ANY_DEPTH if str(value).strip().lower() == "all" or flag(value) else 0
        except ValueError:
            raise ValueError("a number of levels, or all") from None


SHAPING_OPTIONS: Sequence[Option] = (
    Option("where", "Keep only the records for which this JMESPath holds: kind == 'a'.", condition),
    Option("drop", "Fields to leave out: password,user.email.", _paths),
    Option("select", "The only fields to keep, each with any new name: id,country=user.geo.cc.", _selection),
    Option("flatten", "Take apart this many levels of objects, or all: user.id becomes user_id.", _depth),
)


class Shape:
    """What the shaping options do to a record, and to each place in it."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._where = settings["where"]
        self._selected: Mapping[str, Expression] = settings["select"] or {}
        dropped: Sequence[Path] = settings["drop"] or ()
        # A name may have dots in it.
        self._dropped = list(dict.fromkeys([*dropped, *((".".join(path),) for path in dropped)]))
        self.depth: int = settings["flatten"] or 0
        self._names = {each.path: name for name, each in self._selected.items() if each.path}
        self._parents = {path[:end] for path in self._names for end in range(1, len(path))}
        self.is_active = bool(self._where or self._selected or self._dropped or self.depth)
        # Whether every record is kept, and each value in the result has a place of its own in the payload.
        self.is_projection = not (
            self._where or len(self._names) < len(self._selected) or self._parents & self._names.keys()
        )

    def apply(self, fields: dict[str, Any]) -> dict[str, Any] | None:
        """None if `where` leaves it out. It may alter `fields`, and raises `Reject`."""
        if self._where and not self._where.holds(fields):
            return None
        for path in self._dropped:
            drop(fields, path)
        if self._selected:
            fields = self._select(fields)
        if self._selected or self.depth:
            pairs, fields = self._results(fields, self.depth, ""), {}
            for name, value in pairs:
                if name in fields:
                    raise Reject(f"flatten gives two fields the name {show(name)}; drop one, or use select")
                fields[name] = value
        return fields

    def _results(self, fields: Mapping[str, Any], depth: int, prefix: str) -> Iterator[tuple[str, Any]]:
        """`drop` applies to each name that a field has on its way, too."""
        for key, value in fields.items():
            name = prefix + key
            if (name,) in self._dropped:
                continue
            for first, *rest in self._dropped:
                if first == name:
                    drop(value, tuple(rest))
            if depth and isinstance(value, dict):
                yield from self._results(value, depth - 1, name + SEPARATOR)
            else:
                yield name, value

    def types(self, types: Mapping[str, Type]) -> Mapping[str, Type]:
        """What becomes of the types that a writer's schema gives to the fields."""
        found = self._without_dropped(types)
        whole = Type(kind=Kind.STRUCT, fields=tuple(found.items()))
        if self._selected:
            found = {name: to for name, each in self._selected.items() if (to := _type_at(whole, each.path))}
            found = self._without_dropped(found)
        for _ in range(self.depth):
            if not (structs := {name: to for name, to in found.items() if to.kind is Kind.STRUCT}):
                break
            found = {name: to for name, to in found.items() if name not in structs}
            for name, to in structs.items():
                found |= {f"{name}{SEPARATOR}{part}": its_type for part, its_type in to.fields}
            found = self._without_dropped(found)
        return found

    def _without_dropped(self, types: Mapping[str, Type]) -> dict[str, Type]:
        whole = Type(kind=Kind.STRUCT, fields=tuple(types.items()))
        for path in self._dropped:
            whole = _type_without(whole, path)
        return dict(whole.fields)

    def omits(self, path: Path) -> bool:
        """Whether nothing at this place in a payload can reach the result."""
        if any(spelling in self._dropped for spelling in self._spellings(path)):
            return True
        return path not in self._parents and self.name_of(path) is None

    def descends(self, path: Path) -> bool:
        """Whether an object at this place is taken apart."""
        root = self._root(path)
        return path in self._parents or (root is not None and len(path) - root < self.depth)

    def name_of(self, path: Path) -> str | None:
        if (root := self._root(path)) is None:
            return None
        return SEPARATOR.join([self._names.get(path[:root], path[0]), *path[root:]])

    def path_of(self, name: str) -> Path | None:
        """Where a field of the result comes from, unless `flatten` made it."""
        path: Path | None = (name,)
        if self._selected:
            path = self._selected[name].path if name in self._selected else None
        if not path or any(self.omits(path[:n]) for n in range(1, len(path) + 1)):
            return None
        return path

    def dropped_inside(self, path: Path) -> list[Path]:
        spellings = self._spellings(path)
        return [each[len(at) :] for each in self._dropped for at in spellings if each[: len(at)] == at]

    def drops_inside(self, name: str) -> bool:
        """Whether `drop` names something inside this field of the result."""
        path = self.path_of(name)
        return bool(path and self.dropped_inside(path)) or any(p[0] == name and p[1:] for p in self._dropped)

    def _spellings(self, path: Path) -> list[Path]:
        """The path, and the same starting from each name that `select` and `flatten` give on the way."""
        if (root := self._root(path)) is None:
            return [path]
        ends = range(root, min(len(path), root + self.depth) + 1)
        return [path, *((self.name_of(path[:end]) or "", *path[end:]) for end in ends)]

    def _root(self, path: Path) -> int | None:
        """How much of the path leads to a field that is selected."""
        ends = range(1, len(path) + 1)
        return next((end for end in ends if path[:end] in self._names), None) if self._selected else 1

    def _select(self, fields: dict[str, Any]) -> dict[str, Any]:
        selected = {}
        for name, each in self._selected.items():
            value = each.search(fields, "select") if each.path is None else _value_at(fields, each.path)
            if value is not _MISSING and (each.path or value is not None):
                selected[name] = value
        if not selected:
            raise Reject("the record has none of the fields that select names; correct it, or add a where")
        return selected


def drop(value: object, path: Path) -> None:
    if isinstance(value, list):
        for item in value:
            drop(item, path)
    elif isinstance(value, dict):
        if len(path) == 1:
            value.pop(path[0], None)
        else:
            drop(value.get(path[0]), path[1:])


def _value_at(value: Any, path: Path) -> object:
    for name in path:
        if not isinstance(value, dict) or name not in value:
            return _MISSING
        value = value[name]
    return value


def _type_at(to: Type | None, path: Path | None) -> Type | None:
    for name in path or ():
        to = to and (to.item if to.kind is Kind.MAP else dict(to.fields).get(name))
    return to if path else None


def _type_without(to: Type, path: Path) -> Type:
    if to.kind is Kind.ARRAY and to.item:
        return Type(kind=Kind.ARRAY, item=_type_without(to.item, path))
    if to.kind is not Kind.STRUCT:
        return to
    fields = tuple(
        (name, _type_without(its_type, path[1:]) if name == path[0] else its_type)
        for name, its_type in to.fields
        if (name,) != path
    )
    return Type(kind=Kind.STRUCT, fields=fields) if fields else Type(kind=Kind.JSON)
