"""How a column's type changes to hold more, with no stored value altered. The destination applies it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from headrace.contracts.columns import Kind, Type
from headrace.formats.fitting import Fit, fits, fitter
from headrace.formats.json.parser import parse_exactly
from headrace.formats.source_values import Outlier
from headrace.formats.values import SchemaDecimal, is_deeper

from .inference import MOST_NESTING, Capabilities

_TIMES = (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP, Kind.TIME)
_NUMBERS = (Kind.INTEGER, Kind.NUMBER, Kind.FLOAT, Kind.DECIMAL)
_SPELLABLE = (*_NUMBERS, *_TIMES, Kind.BOOLEAN, Kind.DATE, Kind.UUID)
_MOST_DIGITS, _INTEGER_DIGITS = 38, 19


def widens_to(old: Type, new: Type) -> bool:
    """Whether a column may change so. From one kind of number to another, its values must fit as well."""
    if old.kind is Kind.UNKNOWN or new.kind is Kind.JSON:
        return True
    if old.kind is not new.kind:
        if old.kind in _NUMBERS and new.kind in _NUMBERS:
            return _NUMBERS.index(old.kind) < _NUMBERS.index(new.kind)
        return new.kind is Kind.TEXT and old.kind in _SPELLABLE
    if old.item and new.item:
        return widens_to(old.item, new.item)
    if old.kind is Kind.DECIMAL and new.length is not None:
        return old.length is not None and _digits(_both(old, new)) == _digits(new)
    fields = dict(new.fields)
    return old.bits <= new.bits and all(
        name in fields and widens_to(to, fields[name]) for name, to in old.fields
    )


def leaves(to: Type) -> int:
    """How many columns it takes in a file."""
    return leaves(to.item) if to.item else sum(leaves(its_type) for _, its_type in to.fields) or 1


def changed_to(old: Type, new: Type) -> Type:
    """`new`, such that text which was another kind goes on taking that kind."""
    if new.kind is Kind.TEXT and (old.spells or old.kind not in (Kind.TEXT, Kind.UNKNOWN)):
        return replace(new, spells=True)
    if old.item and new.item:
        return replace(new, item=changed_to(old.item, new.item))
    before = dict(old.fields)
    fields = tuple((name, changed_to(before[name], to) if name in before else to) for name, to in new.fields)
    return replace(new, fields=fields)


def with_fields_of(to: Type, other: Type) -> Type:
    """`to`, with any further fields that the structs of `other` have."""
    if to.item and other.item:
        return replace(to, item=with_fields_of(to.item, other.item))
    if not (to.fields and other.fields):
        return to
    own, others = dict(to.fields), dict(other.fields)
    both = {name: with_fields_of(own[name], others[name]) for name in own.keys() & others.keys()}
    return replace(to, fields=tuple((others | own | both).items()))


def refitter(old: Type, new: Type) -> Fit:
    """From a stored value to the same value in the new type. That raises `DoesNotFit`."""
    fit = fitter(new)
    return lambda stored: None if stored is None else fit(_value(old, stored))


def _value(to: Type, stored: Any) -> Any:
    if stored is None:
        return None
    match to.kind:
        case Kind.JSON:
            return parse_exactly(stored.encode())
        case Kind.DECIMAL:
            return Decimal(stored)
        case Kind.BOOLEAN:
            return bool(stored)
        case Kind.STRUCT:
            types = dict(to.fields)
            return {name: _value(types[name], part) for name, part in stored.items()}
        case Kind.ARRAY if to.item:
            return [_value(to.item, item) for item in stored]
        case Kind.MAP if to.item:
            return {key: _value(to.item, item) for key, item in dict(stored).items()}
    return stored


class Widening:
    """Finds wider types. With `gains_only`, structs gain fields and no other type changes.

    `on_request` is for a change that a person will make: it works whatever values are stored.
    """

    def __init__(
        self, capabilities: Capabilities, *, gains_only: bool = False, on_request: bool = False
    ) -> None:
        self._capabilities = capabilities
        self._gains_only = gains_only
        self._on_request = on_request

    def new_type(self, values: Sequence[Any], known: Type | None) -> Type:
        """The writer's `known` type, unless the values belie it. None of them is None."""
        if known is not None:
            to = Widening(self._capabilities).wider(known, values, None)
            if all(fits(to, value) for value in values):
                return to
        return self._capabilities.infer(values)

    def wider(self, to: Type, values: Sequence[Any], known: Type | None, depth: int = 0) -> Type:
        """`to`, or the narrowest wider type that holds more of the values."""
        if not (misfits := [value for value in values if value is not None and not fits(to, value)]):
            return to
        if to.kind is Kind.UNKNOWN:
            found = self._new_part(misfits, known, depth)
            # The items of lists that were all empty are stored as text.
            return to if self._gains_only and found.kind is not Kind.TEXT else found
        objects = [value for value in misfits if isinstance(value, dict)]
        if to.kind is Kind.STRUCT:
            return self._wider_struct(to, objects, known, depth)
        if to.item:
            arrays = [value for value in misfits if isinstance(value, list | tuple)]
            parts = [value.values() for value in objects] if to.kind is Kind.MAP else arrays
            items = [item for part in parts for item in part]
            return replace(to, item=self.wider(to.item, items, known.item if known else None, depth + 1))
        candidates = [] if self._gains_only else list(self._candidates(to, misfits, known))
        held = [sum(fits(wider, value) for value in misfits) for wider in candidates]
        return candidates[held.index(max(held))] if any(held) else to

    def _new_part(self, values: Sequence[Any], known: Type | None, depth: int) -> Type:
        if known is not None and all(fits(known, value) for value in values):
            return known
        if is_deeper(values, MOST_NESTING - depth + 1):
            return self._capabilities.types[Kind.JSON]
        return replace(self._capabilities, infers_structs=True).infer_part(values)

    def _wider_struct(self, to: Type, values: Sequence[Any], known: Type | None, depth: int) -> Type:
        fields, known_fields = dict(to.fields), dict(known.fields if known else ())
        parts: dict[str, list[Any]] = {}
        for value in values:
            for name, part in value.items():
                if part is not None:
                    parts.setdefault(name, []).append(part)
        for name, seen in parts.items():
            if name in fields:
                fields[name] = self.wider(fields[name], seen, known_fields.get(name), depth + 1)
            elif self._capabilities.are_field_names([*fields, name]):
                fields[name] = self._new_part(seen, known_fields.get(name), depth + 1)
        return replace(to, fields=tuple(fields.items()))

    def _candidates(self, to: Type, misfits: Sequence[Any], known: Type | None) -> Iterator[Type]:
        capabilities = self._capabilities
        if known and known.kind is to.kind and known.bits > to.bits:
            yield known
        if not (to.holds_outliers or to.as_text) and any(isinstance(value, Outlier) for value in misfits):
            yield capabilities.types[Kind.TEXT]
        # Only a finer fraction: a stray "n/a" is not to turn a column of times into text.
        if to.kind in _TIMES and any(fits(replace(to, scale=None), value) for value in misfits):
            yield capabilities.types[Kind.TEXT]
        for kind in capabilities.widenings.get(to.kind, ()):
            if not (self._on_request and kind is Kind.FLOAT):  # A stored integer may be beyond 2^53.
                yield capabilities.types[kind]
        is_decimal = to.kind is Kind.DECIMAL and to.length is not None
        if is_decimal and known and known.kind is Kind.DECIMAL and known.length:
            yield capabilities.storable(_both(to, known))
        is_writers = is_decimal and any(isinstance(value, SchemaDecimal) for value in misfits)
        is_number = not any(isinstance(value, str) for value in misfits) or is_decimal
        if is_writers or (self._on_request and is_number and (is_decimal or to.kind is Kind.INTEGER)):
            whole, scale = _digits(to) if is_decimal else (_INTEGER_DIGITS, 0)
            for more in range(scale, _MOST_DIGITS - whole + 1):
                yield Type(kind=Kind.DECIMAL, length=_MOST_DIGITS, scale=more)
            yield capabilities.storable(Type(kind=Kind.DECIMAL))


def _digits(decimal: Type) -> tuple[int, int]:
    """Before and after the point."""
    return (decimal.length or 0) - (decimal.scale or 0), decimal.scale or 0


def _both(one: Type, other: Type) -> Type:
    whole, scale = map(max, _digits(one), _digits(other))
    return Type(kind=Kind.DECIMAL, length=whole + scale, scale=scale)
