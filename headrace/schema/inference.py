"""How a schema grows to hold new records. Pure: the destination applies the result."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from headrace.contracts.columns import Column, Kind, Schema, Type
from headrace.formats.fitting import DoesNotFit, fits, fitter
from headrace.formats.values import SchemaDecimal

# Python types that can share a column, and the kinds to try for them, the narrowest first.
_FAMILIES: Sequence[tuple[Any, Sequence[Kind]]] = (
    (bool, [Kind.BOOLEAN]),
    (int | float | Decimal, [Kind.INTEGER, Kind.FLOAT, Kind.NUMBER, Kind.DECIMAL]),
    (str, [Kind.TIMESTAMP, Kind.TEXT]),
    (dict | list | tuple, [Kind.JSON]),
    (bytes | bytearray | memoryview, [Kind.BYTES]),
    (datetime, [Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP, Kind.TEXT]),
    (date, [Kind.DATE, Kind.TEXT]),
    (time, [Kind.TIME, Kind.TEXT]),
    (UUID, [Kind.UUID, Kind.TEXT]),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    """What a kind of destination can do."""

    types: Mapping[Kind, Type]  # Those that it gives to inferred columns.
    widenings: Mapping[Kind, Kind]  # Those that change no stored value.
    max_columns: int
    max_name_bytes: int
    reserved_names: frozenset[str] = frozenset()
    fold: Callable[[str], str] = str  # Names that are equal after this are one name.
    can_store: Callable[[str], bool] = bool  # Whether its encoding has the characters of a name.

    def wider(self, column: Column) -> Type | None:
        kind = self.widenings.get(column.type.kind) if column.inferred else None
        return self.types[kind] if kind else None

    def exact_decimal(self) -> Type:
        """For decimals of any precision: text, where the destination has no such type."""
        own = self.types.get(Kind.DECIMAL)
        return own if own and own.length is None else Type(kind=Kind.DECIMAL, as_text=True)

    def objection(self, value: object) -> str | None:
        """Why no new column could hold the value, if none could."""
        if isinstance(value, SchemaDecimal) and fits(self.exact_decimal(), value):
            return None
        family = _family(value)
        why = ""
        for kind in () if family is None else _FAMILIES[family][1]:
            try:
                if kind in self.types:
                    fitter(self.types[kind])(value)
                    return None
            except DoesNotFit as reason:
                why = str(reason)  # The widest kind comes last.
        return why or f"is a {type(value).__name__}, which no column holds"

    def infer(self, values: Sequence[Any]) -> Type:
        """The narrowest type that holds the most of these values, none of which is None."""
        families = [_family(value) for value in values]
        votes = Counter(family for family in families if family is not None)
        best, most = self.types[Kind.UNKNOWN], 0
        if votes:
            # On a tie, text is the likelier to be a stand-in such as "n/a".
            family = max(votes, key=lambda family: (votes[family], _FAMILIES[family][0] is not str))
            members = [value for value, its in zip(values, families, strict=True) if its == family]
            if any(isinstance(value, SchemaDecimal) for value in members):
                return self.exact_decimal()
            for kind in _FAMILIES[family][1]:
                # Whoever wrote 2.0 will write 2.5.
                whole = kind is not Kind.INTEGER or all(isinstance(value, int) for value in members)
                if kind in self.types and whole and most < len(members):
                    held = sum(fits(self.types[kind], value) for value in members)
                    if held > most:
                        best, most = self.types[kind], held
        return best

    def column_name(self, field: str, taken: Iterable[str]) -> str:
        """The field's own name if that can be, or else as much of it as fits and a hash of the whole."""
        used = set(map(self.fold, taken)) | self.reserved_names
        encoded = field.encode()
        name = field if 0 < len(encoded) <= self.max_name_bytes and "\0" not in field else None
        stem = encoded.replace(b"\0", b"")[: self.max_name_bytes - 9].decode(errors="ignore")
        if not self.can_store(field):
            name, stem = None, "".join(filter(self.can_store, stem))
        while name is None or self.fold(name) in used:
            encoded = hashlib.sha256(encoded).digest()
            name = f"{stem}_{encoded[:4].hex()}"
        return name


def _family(value: object) -> int | None:
    return next((index for index, (types, _) in enumerate(_FAMILIES) if isinstance(value, types)), None)


def grow(
    schema: Schema,
    unplaced: Iterable[Mapping[str, Any]],
    capabilities: Capabilities,
    max_columns: int,
    known: Mapping[str, Type],
) -> Schema:
    """Add and widen columns. Each wish holds the fields of one row that `schema` has no room for.

    A new column gets its field's `known` type, unless the values belie it.
    """
    columns = {column.field: column for column in schema.columns}
    values: dict[str, list[Any]] = {}
    width = len(columns)
    for wish in unplaced:
        added = sum(field not in columns and field not in values for field in wish)
        if added and width + added > max_columns:
            continue
        width += added
        for field, value in wish.items():
            values.setdefault(field, []).extend([] if value is None else [value])

    for field, seen in values.items():
        if (column := columns.get(field)) is None:
            name = capabilities.column_name(field, (column.name for column in columns.values()))
            if field in known and all(fits(known[field], value) for value in seen):
                columns[field] = Column(name=name, field=field, type=known[field])
            else:
                to = capabilities.infer(seen)
                columns[field] = Column(name=name, field=field, type=to, inferred=not to.as_text)
        elif column.type.kind is Kind.UNKNOWN:
            columns[field] = replace(column, type=(to := capabilities.infer(seen)), inferred=not to.as_text)
        elif (wider := capabilities.wider(column)) and any(
            fits(wider, value) and not fits(column.type, value) for value in seen
        ):
            columns[field] = replace(column, type=wider)
    return replace(schema, columns=tuple(columns.values()))
