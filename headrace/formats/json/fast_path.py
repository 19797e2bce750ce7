"""JSON objects to rows without any Python for each record.

msgspec decodes each payload into a struct with a typed field for each column. What it would change without a
word (a long number, a seventh digit of a second) is kept raw instead, and checked a column at a time. A
record that raises any doubt is left to the slow path, which alone decides what is a dead letter.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import compress, count, repeat
from operator import attrgetter, is_, itemgetter, ne, not_
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw

from headrace.contracts.columns import DEFAULT, Kind, Row, Type
from headrace.formats.base import FastPath, Read
from headrace.formats.fitting import SPELLED, fitter
from headrace.formats.shaping import drop
from headrace.formats.values import as_double, exact_number

from .repeats import repeats

if TYPE_CHECKING:
    from headrace_kernel._native import Encoder

# Takes a column's raw values, and adds to the set the indexes of those that it cannot vouch for.
Convert = Callable[[list[Raw], set[int]], list[Any]]

# For each key of an object: its attribute, and the same for any object under it that is taken apart.
_Tree = dict[str, tuple[str, Any]]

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
_SCALAR = msgspec.json.Decoder(float_hook=exact_number).decode


class JsonFastPath(FastPath):
    def __init__(self, reads: Sequence[Read], max_depth: int) -> None:
        # Each has the name by which `attrgetter` finds it in a decoded payload.
        self._reads: dict[str, Read] = {}
        self._tree: _Tree = {}
        for index, read in enumerate(reads):
            *parents, last = read.path or (f"\0{index}",)
            tree, prefix = self._tree, ""
            for parent in parents:
                name, tree = tree.setdefault(parent, (f"n{len(tree)}", {}))
                prefix += f"{name}."
            tree[last] = f"c{index}", None
            self._reads[f"{prefix}c{index}"] = read
        self._natives = {name: _native(read) for name, read in self._reads.items()}
        self._depths = {name: max_depth - name.count(".") for name in self._reads}
        self._converts = {
            name: _converter(read, self._depths[name])
            for name, read in self._reads.items()
            if self._natives[name] is Raw or read.convert
        }
        self._kept = [name for name, read in self._reads.items() if read.is_kept]
        self._is_flat = all(inner is None for _, inner in self._tree.values())
        self._documents = [name for name, native in self._natives.items() if native is Any]
        texts = [name for name, read in self._reads.items() if _type_read(read).kind is Kind.TEXT]
        raws = [name for name, native in self._natives.items() if native is Raw]
        self._may_hold_commas = list(dict.fromkeys([*self._documents, *texts, *raws]))
        # A field is required until a good record lacks it, so that its absence need not be looked for.
        self._optional = {name for name, read in self._reads.items() if read.path is None}
        self._compile()

    def learn(self, records: Sequence[Mapping[str, Any]]) -> None:
        always = set(records[0]).intersection(*records)
        absent = {
            name
            for name, (_, path, *_) in self._reads.items()
            if path and not (path[0] in always and (len(path) == 1 or _all_have(records, path)))
        }
        if not absent <= self._optional:
            self._optional |= absent
            self._compile()

    def add_writers(self, encoder: "Encoder", payloads: Iterable[bytes]) -> bool:
        if is_news := not encoder.has_writer(b""):
            encoder.add_writer(b"", None)
        return is_news

    def _compile(self) -> None:
        struct, self._blank, _ = self._struct(self._tree, "")
        self._decode = msgspec.json.Decoder(struct, float_hook=Raw).decode  # A document's stay as written.

    def _struct(self, tree: _Tree, prefix: str) -> tuple[Any, Callable[[], Any], bool]:
        """The type for one object, what makes a stand-in for it, and whether the object may be missing."""
        fields: list[Any] = []
        rename, blank = {}, {}
        for key, (name, inner) in tree.items():
            if inner is not None:
                native, make_blank, is_optional = self._struct(inner, f"{prefix}{name}.")
                blank[name], default = make_blank(), msgspec.field(default_factory=native)
            else:
                native, is_optional = self._natives[prefix + name], prefix + name in self._optional
                blank[name], default = _NULL if native is Raw else None, UNSET
                if self._reads[prefix + name].column.nullable and native not in (Raw, None, Any):
                    native = native | None
            # msgspec cannot match such a name. A record that has it is then one with an unknown field.
            rename[name] = f"\x7f{id(self)}{name}" if _UNNAMEABLE.search(key) else key
            fields.append((name, native, default) if is_optional else (name, native))
        struct = msgspec.defstruct(
            "Fields", fields, rename=rename, forbid_unknown_fields=True, kw_only=True, gc=False
        )
        return struct, partial(struct, **blank), all(len(field) == 3 for field in fields)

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
                blank = _NULL if self._natives[name] is Raw else None
                changed[name] = [blank if value is UNSET else value for value in values]
                absences[name] = absent
        if all(name in absences for name in self._kept):
            doubts.update(compress(count(), map(all, zip(*(absences[n] for n in self._kept), strict=True))))

        def column(name: str) -> list[Any]:
            return changed.get(name) or _column(structs, name)

        documents = {name: column(name) for name in self._documents}
        for name, values in documents.items():
            changed[name] = _documents(self._depths[name], values, doubts)
            if not self._reads[name].takes_objects:
                doubts.update(compress(count(), map(isinstance, values, repeat(dict))))
        texts = map(column, self._may_hold_commas)
        doubts |= repeats(payloads, joined, len(self._reads), [*absences.values()], texts, doubts)
        for name, values in documents.items():
            if dropped := self._reads[name].dropped:
                for path in dropped:
                    drop(values, path)
                changed[name] = _documents(self._depths[name], values, doubts)
        for name, convert in self._converts.items():
            changed[name] = convert(column(name), doubts)

        for name in changed.keys() & self._kept:
            values, its_column = changed[name], self._reads[name].column
            if not its_column.nullable:
                nulls = map(is_, values, repeat(None))
                doubts.update(compress(count(), map(ne, nulls, absences.get(name, repeat(False)))))
            if name in absences and its_column.has_default:
                pairs = zip(values, absences[name], strict=True)
                changed[name] = [DEFAULT if gone else value for value, gone in pairs]
        if not self._is_flat or 2 * len(self._kept) <= len(self._reads):
            return list(zip(*map(column, self._kept), strict=True)), doubts
        for name in changed.keys() & self._kept:
            deque(map(setattr, structs, repeat(name), changed[name]), maxlen=0)
        rows = map(msgspec.structs.astuple, structs)
        if len(self._kept) < len(self._reads):
            return list(map(itemgetter(slice(len(self._kept))), rows)), doubts
        return list(rows), doubts


def _all_have(records: Sequence[Any], path: Sequence[str]) -> bool:
    for name in path:
        if not all(isinstance(record, dict) and name in record for record in records):
            return False
        records = [record[name] for record in records]
    return True


def _type_read(read: Read) -> Type:
    if read.convert is None:
        return read.column.type
    return read.in_bulk[0] if read.in_bulk else Type(kind=Kind.ANY)


def _native(read: Read) -> Any:
    """The type that msgspec checks in full, `Any` for a document, or `Raw` if there is none."""
    to = _type_read(read)
    match to.kind:
        case Kind.UNKNOWN if read.column.nullable:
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


def _converter(read: Read, max_depth: int) -> Convert:
    to = _type_read(read)
    if read.convert and read.in_bulk:
        return partial(_converted, read.in_bulk[1], read.convert)
    if to.kind in (Kind.FLOAT, Kind.NUMBER) and to.bits == 64:
        return partial(_doubles, _DOUBLE if to.kind is Kind.FLOAT else _NUMBER, to.shortest_only)
    if to.kind is Kind.DECIMAL and not to.as_text and (to.length is None or 0 <= (to.scale or 0) < to.length):
        whole, scale = (100, 100) if to.length is None else (to.length - (to.scale or 0), to.scale or 0)
        plain = rb"-?(?:0|[1-9]\d{0,%d})(?:\.(?=\d)\d{0,%d}0{0,20})?" % (whole - 1, scale)
        return partial(
            _decimals, re.compile(b"null|" + plain + (b"" if to.numbers_only else b'|"%s"' % plain))
        )
    if to.kind in SPELLED and to.holds_numerals:
        too_fine = None if to.scale is None else re.compile(rb"\\|\.\d{%d,}[1-9]" % to.scale)
        return partial(_spelled, SPELLED[to.kind][0], too_fine, to)
    fit = read.convert or fitter(to)

    def one(raw: Raw) -> object:
        value = _SCALAR(raw)
        flat = to.kind is Kind.ARRAY and isinstance(value, list) and max_depth > 1
        if any(isinstance(item, dict | list) for item in (value if flat else [value])):
            raise ValueError("nested, so its depth and its fields need a look")
        return None if value is None else fit(value)

    return partial(_each, one)


def _converted(
    in_bulk: Callable[[list[Any]], list[Any]],
    convert: Callable[[Any], Any],
    values: list[Any],
    doubts: set[int],
) -> list[Any]:
    try:
        if None not in values:
            return in_bulk(values)
        converted = iter(in_bulk([value for value in values if value is not None]))
        return [None if value is None else next(converted) for value in values]
    except (ValueError, OverflowError):
        return _each(lambda value: None if value is None else convert(value), values, doubts)


def _decimals(plain: re.Pattern[bytes], raws: list[Raw], doubts: set[int]) -> list[Any]:
    doubts.update(compress(count(), map(not_, map(plain.fullmatch, raws))))
    return _each(_DECIMAL, raws, doubts)


def _doubles(
    decode: Callable[[Raw], Any], shortest_only: bool, raws: list[Raw], doubts: set[int]
) -> list[Any]:
    doubles = _each(decode, raws, doubts)
    written = b",".join(raws)
    # A double holds any 15 digits, unless the exponent is extreme.
    if max(map(len, raws)) > 15 or b"e-" in written or b"E-" in written:
        for index in compress(count(), map(ne, map(bytes, raws), map(msgspec.json.encode, doubles))):
            try:
                if index not in doubts:
                    number = Decimal(str(raws[index], "ascii"))
                    is_other = shortest_only and Decimal(repr(doubles[index])) != number
                    if is_other or as_double(number) is None:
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
