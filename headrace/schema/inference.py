"""The types and names that a kind of destination gives to new columns."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from itertools import repeat
from typing import Any
from uuid import UUID

from headrace.contracts.columns import NESTED, Kind, Type
from headrace.formats.fitting import DoesNotFit, fits, fitter
from headrace.formats.values import SchemaDecimal, is_deeper

# Readers refuse files whose schema is much deeper.
MOST_NESTING = 16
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
    widenings: Mapping[Kind, Sequence[Kind]]  # Of numbers, the narrowest first.
    max_columns: int
    max_name_bytes: int
    reserved_names: frozenset[str] = frozenset()
    fold: Callable[[str], str] = str  # Names that are equal after this are one name.
    can_store: Callable[[str], bool] = bool  # Whether its encoding has the characters of a name.
    nests: bool = False  # Whether it has structs, lists and maps. Otherwise they are JSON.
    infers_structs: bool = False
    retypes_keys: bool = True
    # Its type for one that has a `source_type`, if it can come closer than with `types`.
    replica_type: Callable[[Type], Type] | None = None

    def storable(self, to: Type) -> Type:
        """The destination's own type for one that was declared, or is a writer's."""
        if (to.item or to).source_type:
            if self.replica_type:
                return self.replica_type(to)
            to = replace(to, source_type="")
        if to.kind in NESTED:
            fields = tuple((name, self.storable(its_type)) for name, its_type in to.fields)
            if not (self.nests and self.are_field_names([name for name, _ in fields])):
                return self.types[Kind.JSON]
            return Type(kind=to.kind, item=to.item and self.storable(to.item), fields=fields)
        if to.kind is Kind.DECIMAL:
            most = self.types[Kind.DECIMAL].length if Kind.DECIMAL in self.types else None
            return self.exact_decimal() if most and not 0 < (to.length or 0) <= most else to
        return self.types.get(to.kind, to)

    def adopt(self, types: Mapping[str, Type], *, but: Sequence[str]) -> dict[str, Type]:
        """Those types of a writer's schema that a new column can have."""
        own = {field: self.storable(to) for field, to in types.items() if field not in but}
        kinds = (*self.types, *NESTED, Kind.DECIMAL)
        return {field: to for field, to in own.items() if to.source_type or to.kind in kinds}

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
            if self.infers_structs and _FAMILIES[family][1] == [Kind.JSON]:
                return self._infer_nested(members)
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

    def _infer_nested(self, values: Sequence[Any]) -> Type:
        """JSON, unless one struct or list holds them all."""
        if is_deeper(values, MOST_NESTING + 1):
            return self.types[Kind.JSON]
        parts: dict[Any, list[Any]] = {}
        for value in values:
            for name, part in value.items() if isinstance(value, dict) else zip(repeat(None), value):
                parts.setdefault(name, []).extend([] if part is None else [part])
        if all(isinstance(value, dict) for value in values):
            fields = tuple((name, self.infer_part(seen)) for name, seen in parts.items() if seen)
            to = Type(kind=Kind.STRUCT, fields=fields)
            if not (fields and self.are_field_names([name for name, _ in fields])):
                return self.types[Kind.JSON]
        else:
            to = Type(kind=Kind.ARRAY, item=self.infer_part(parts.get(None, [])))
        return to if all(fits(to, value) for value in values) else self.types[Kind.JSON]

    def infer_part(self, values: Sequence[Any]) -> Type:
        """For a field of a struct or the items of a list."""
        to = self.infer(values)
        return to if all(fits(to, value) for value in values) else self.types[Kind.JSON]

    def are_field_names(self, names: Sequence[object]) -> bool:
        """Whether one struct can have them all."""
        texts = {self.fold(name) for name in names if isinstance(name, str) and name and name.isprintable()}
        return len(texts) == len(names)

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
