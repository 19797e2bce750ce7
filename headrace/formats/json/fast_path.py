"""JSON objects to rows without any Python for each record.

msgspec decodes each payload into a struct with a typed field for each column. What it would change without a
word (a long number, a seventh digit of a second) is kept raw instead, and checked a column at a time. A
record that raises any doubt is left to the long way, which alone decides what is a dead letter.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import compress, count, repeat
from operator import attrgetter, is_, ne, not_
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw

from headrace.contracts.columns import DEFAULT, Column, Kind, Row, Type
from headrace.formats.base import FastPath
from headrace.formats.fitting import SPELLED, fitter
from headrace.formats.values import as_double

from .repeats import repeats

# Takes a column's raw values, and adds to the set the indexes of those that it cannot vouch for.
Convert = Callable[[list[Raw], set[int]], list[Any]]

_NULL = Raw(b"null")
_UNNAMEABLE = re.compile(r'["\\\x00-\x1f]')
# A NUL, and the comma that repeated fields are found by.
_AWKWARD_ESCAPE = re.compile(rb"\\u00(?:00|2[cC])")
# Beyond these bounds an integer would be rounded on its way to a float.
_SAFE = Meta(gt=-(2**53), lt=2**53)
_DOUBLE = msgspec.json.Decoder(Annotated[float, _SAFE] | None).decode
_NUMBER = msgspec.json.Decoder(Annotated[int, _SAFE] | Annotated[float, _SAFE] | None).decode
_DECIMAL = msgspec.json.Decoder(Decimal | None).decode
_TEXT = msgspec.json.Decoder(str | None).decode
_SCALAR = msgspec.json.Decoder(float_hook=Decimal).decode


class JsonFastPath(FastPath):
    def __init__(self, columns: Sequence[Column], max_depth: int) -> None:
        self._columns = {f"c{index}": column for index, column in enumerate(columns)}
        self._converts = {
            name: _converter(column.type, max_depth)
            for name, column in self._columns.items()
            if _native(column) is Raw
        }
        self._max_depth = max_depth
        self._documents = [name for name, column in self._columns.items() if _native(column) is Any]
        texts = [name for name, column in self._columns.items() if column.type.kind is Kind.TEXT]
        self._may_hold_commas = list(dict.fromkeys([*self._documents, *texts, *self._converts]))
        # A field is required until a good record lacks it, so that its absence need not be looked for.
        self._optional: set[str] = set()
        self._compile()

    def learn(self, records: Sequence[Mapping[str, Any]]) -> None:
        always = set(records[0]).intersection(*records)
        absent = {name for name, column in self._columns.items() if column.field not in always}
        if not absent <= self._optional:
            self._optional |= absent
            self._compile()

    def _compile(self) -> None:
        fields: list[Any] = []
        rename, blank = {}, {}
        for name, column in self._columns.items():
            native = _native(column)
            blank[name] = _NULL if native is Raw else None
            if column.nullable and native not in (Raw, None, Any):
                native = native | None
            # msgspec cannot match such a name. A record that has it is then one with an unknown field.
            rename[name] = f"\x7f{id(self)}{name}" if _UNNAMEABLE.search(column.field) else column.field
            fields.append((name, native, UNSET) if name in self._optional else (name, native))
        struct = msgspec.defstruct(
            "Fields", fields, rename=rename, forbid_unknown_fields=True, kw_only=True, gc=False
        )
        self._decode = msgspec.json.Decoder(struct, float_hook=Raw).decode  # A document's stay as written.
        self._blank = partial(struct, **blank)

    def rows(self, payloads: Sequence[bytes]) -> tuple[list[Row], set[int]]:
        doubts: set[int] = set()
        structs = _each(self._decode, payloads, doubts, self._blank())
        if len(doubts) == len(payloads):
            return [()] * len(payloads), doubts
        joined = b"".join(payloads)
        if b"\\" in joined:
            doubts.update(compress(count(), map(_AWKWARD_ESCAPE.search, payloads)))

        changed: dict[str, list[Any]] = {}
        absences: dict[str, list[bool]] = {}
        for name in self._optional:
            values = _column(structs, name)
            if any(absent := list(map(is_, values, repeat(UNSET)))):
                blank = _NULL if name in self._converts else None
                changed[name] = [blank if value is UNSET else value for value in values]
                absences[name] = absent

        def column(name: str) -> list[Any]:
            return changed.get(name) or _column(structs, name)

        for name in self._documents:
            changed[name] = _documents(self._max_depth, column(name), doubts)
        texts = map(column, self._may_hold_commas)
        doubts |= repeats(payloads, joined, len(self._columns), [*absences.values()], texts, doubts)
        for name, convert in self._converts.items():
            changed[name] = convert(column(name), doubts)

        for name, values in changed.items():
            if not self._columns[name].nullable:
                nulls = map(is_, values, repeat(None))
                doubts.update(compress(count(), map(ne, nulls, absences.get(name, repeat(False)))))
            if name in absences and self._columns[name].has_default:
                values = [DEFAULT if gone else v for v, gone in zip(values, absences[name], strict=True)]
            deque(map(setattr, structs, repeat(name), values), maxlen=0)
        return list(map(msgspec.structs.astuple, structs)), doubts


def _native(column: Column) -> Any:
    """The type that msgspec checks in full, `Any` for a document, or `Raw` if there is none."""
    to = column.type
    match to.kind:
        case Kind.UNKNOWN if column.nullable:
            return None
        case Kind.BOOLEAN:
            return bool
        case Kind.INTEGER:
            return Annotated[int, Meta(ge=-(1 << to.bits - 1), le=(1 << to.bits - 1) - 1)]
        case Kind.TEXT if to.holds_numerals:
            return str if to.length is None else Annotated[str, Meta(max_length=to.length)]
        case Kind.JSON if to.holds_numerals:
            return Any
    return Raw


def _converter(to: Type, max_depth: int) -> Convert:
    if to.kind in (Kind.FLOAT, Kind.NUMBER) and to.bits == 64:
        return partial(_doubles, _DOUBLE if to.kind is Kind.FLOAT else _NUMBER)
    if to.kind is Kind.DECIMAL and not to.as_text and (to.length is None or 0 <= (to.scale or 0) < to.length):
        whole, scale = (100, 100) if to.length is None else (to.length - (to.scale or 0), to.scale or 0)
        plain = rb"-?(?:0|[1-9]\d{0,%d})(?:\.(?=\d)\d{0,%d}0{0,20})?" % (whole - 1, scale)
        return partial(
            _decimals, re.compile(b"null|" + plain + (b"" if to.numbers_only else b'|"%s"' % plain))
        )
    if to.kind in SPELLED and to.holds_numerals:
        too_fine = None if to.scale is None else re.compile(rb"\\|\.\d{%d,}[1-9]" % to.scale)
        return partial(_spelled, SPELLED[to.kind][0], too_fine, to)
    fit = fitter(to)

    def one(raw: Raw) -> object:
        value = _SCALAR(raw)
        flat = to.kind is Kind.ARRAY and isinstance(value, list) and max_depth > 1
        if any(isinstance(item, dict | list) for item in (value if flat else [value])):
            raise ValueError("nested, so its depth and its fields need a look")
        return None if value is None else fit(value)

    return partial(_each, one)


def _decimals(plain: re.Pattern[bytes], raws: list[Raw], doubts: set[int]) -> list[Any]:
    doubts.update(compress(count(), map(not_, map(plain.fullmatch, raws))))
    return _each(_DECIMAL, raws, doubts)


def _doubles(decode: Callable[[Raw], Any], raws: list[Raw], doubts: set[int]) -> list[Any]:
    doubles = _each(decode, raws, doubts)
    written = b",".join(raws)
    # A double holds any 15 digits, unless the exponent is extreme.
    if max(map(len, raws)) > 15 or b"e-" in written or b"E-" in written:
        for index in compress(count(), map(ne, map(bytes, raws), map(msgspec.json.encode, doubles))):
            try:
                if index not in doubts and as_double(Decimal(str(raws[index], "ascii"))) is None:
                    doubts.add(index)
            except ArithmeticError:
                doubts.add(index)
    return doubles


def _spelled(
    decode: Callable[[Raw], Any],
    too_fine: re.Pattern[bytes] | None,
    to: Type,
    raws: list[Raw],
    doubts: set[int],
) -> list[Any]:
    parsed = _each(decode, raws, doubts)
    written = b"".join(raws)
    if too_fine and (b"." in written or b"\\" in written) and too_fine.search(written):
        doubts.update(compress(count(), map(too_fine.search, raws)))
    return _each(_TEXT, raws, doubts) if to.as_text else parsed


def _documents(max_depth: int, values: list[Any], doubts: set[int]) -> list[Any]:
    texts: list[Any] = list(map(bytes.decode, _each(msgspec.json.encode, values, doubts, b"null")))
    if max(map(len, texts)) >= 2 * max_depth:
        doubts.update(i for i, text in enumerate(texts) if text.count("{") + text.count("[") >= max_depth)
    return [None if text == "null" else text for text in texts] if "null" in texts else texts


def _column(structs: list[Any], name: str) -> list[Any]:
    return list(map(attrgetter(name), structs))


def _each(
    function: Callable[[Any], Any], items: Iterable[Any], failed: set[int], blank: Any = None
) -> list[Any]:
    """`map`, but an item that fails gives `blank`, and costs no more than its own exception."""
    results: list[Any] = []
    remaining = map(function, items)
    while True:
        try:
            results.extend(remaining)  # Keeps what it had appended when the exception comes.
        except (msgspec.MsgspecError, ValueError, ArithmeticError, RecursionError):
            failed.add(len(results))
            results.append(blank)
        else:
            return results
