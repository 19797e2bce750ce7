"""JSON: one value, an array of objects, or an object a line."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from headrace.contracts import Reject
from headrace.formats.base import FastPath, Format, Read
from headrace.formats.values import as_double, exact_number, is_deeper, show

from .fast_path import JsonFastPath


def _exact_number(literal: str) -> float | Decimal:
    try:
        return exact_number(literal)
    except InvalidOperation:
        raise Reject(f"the number {show(literal)} is out of range") from None


def _float_or_decimal(literal: str) -> float | Decimal:
    """A float if the writer can have meant one, so that users' arithmetic meets no needless Decimal."""
    number = _exact_number(literal)
    return number if isinstance(number, float) else as_double(number) or number


_EXACT = msgspec.json.Decoder(float_hook=_exact_number)
_FOR_USERS = msgspec.json.Decoder(float_hook=_float_or_decimal)
_INNER_DEPTH = 128
_LONGEST_NULL = 32
_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError)
_LOOKALIKES = {
    b"\x00\x00": "Avro or Protobuf from a schema registry",
    b"\x1f\x8b": "gzip",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}


class Json(Format):
    def parse(self, payload: bytes) -> list[Any]:
        return self._parse(payload, _FOR_USERS)

    def parse_for_storage(self, payload: bytes) -> list[Any]:
        return self._parse(payload, _EXACT)

    def is_null(self, payload: bytes) -> bool:
        return len(payload) <= _LONGEST_NULL and payload.removeprefix(codecs.BOM_UTF8).strip() == b"null"

    def fast_path(self, reads: Sequence[Read]) -> FastPath:
        return JsonFastPath(reads, self.settings["max_depth"])

    def _parse(self, payload: bytes, decoder: msgspec.json.Decoder[Any]) -> list[Any]:
        text = payload.removeprefix(codecs.BOM_UTF8)
        try:
            value = self._document(text, decoder)
        except _MALFORMED as error:
            if "trailing characters" in str(error) and len(text.strip().splitlines()) > 1:
                return self._lines(text, decoder)
            lookalike = _LOOKALIKES.get(payload[:2])
            raise Reject(
                _complaint(error, text) + (f"; it looks like {lookalike}" if lookalike else "")
            ) from None
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            return value
        return [value]

    def _lines(self, text: bytes, decoder: msgspec.json.Decoder[Any]) -> list[Any]:
        values = []
        for number, line in enumerate(text.splitlines(), 1):
            if not line.strip():
                continue
            try:
                values.append(self._document(line, decoder))
            except _MALFORMED as error:
                raise Reject(f"line {number} is {_complaint(error, line)}") from None
            if not isinstance(values[-1], dict):
                raise Reject(f"line {number} of several is {show(values[-1])}, not an object")
        return values

    def _document(self, text: bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
        limit = self.settings["max_depth"]
        try:
            value = decoder.decode(text)
            if text.count(b"{") + text.count(b"[") > limit and is_deeper(value, limit):
                raise Reject(f"the payload is nested deeper than max_depth, which is {limit}")
            if _may_repeat_a_field(text, value):
                json.loads(text, object_pairs_hook=_refuse_repeats, parse_int=str)
        except RecursionError:
            raise Reject(f"the payload is nested too deep to read; max_depth is {limit}") from None
        return value


def parse_exactly(text: bytes) -> Any:
    """One JSON value that travels inside another. Raises `Reject`."""
    try:
        return Json({"max_depth": _INNER_DEPTH})._document(text, _EXACT)
    except _MALFORMED as error:
        raise Reject(_complaint(error, text)) from None


def _complaint(error: Exception, text: bytes) -> str:
    why = "invalid UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
    if place := re.search(r"\(byte (\d+)\)", why):
        near = text[max(int(place[1]) - 20, 0) : int(place[1]) + 10]
        why += f" near {near.decode(errors='replace')!r}"
    return f"not valid JSON: {why.removeprefix('JSON is malformed: ')}"


def _may_repeat_a_field(text: bytes, value: object) -> bool:
    """A parser keeps the last of two fields with one name. The other leaves a comma and a colon behind."""
    if isinstance(value, dict) and text.count(b",") < len(value):
        return False
    return b"\\u003" in text or text.count(b":") != msgspec.json.encode(value).count(b":")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise Reject(f"field {show(name)} appears {times} times in one object")
