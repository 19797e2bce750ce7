"""The rows of changes that are already parsed, fitted a column at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import repeat
from typing import Any
from uuid import UUID

from headrace.contracts.columns import DEFAULT, KEEP, Column, Kind, Row, Type
from headrace.formats.base import FastPath
from headrace.formats.fitting import DoesNotFit, fitter
from headrace.formats.values import SchemaDecimal

from .changes import ChangeReader


class ParsedRows(FastPath):
    """It leaves deletes to the slow path, and every row with a field that has no column."""

    def __init__(self, reader: ChangeReader, columns: Sequence[Column]) -> None:
        self._reader = reader
        self._columns = [(column, *_unchanged_by(column.type)) for column in columns]
        self._has_all = frozenset(column.field for column in columns).issuperset

    def rows(self, payloads: Sequence[bytes]) -> tuple[list[Row], set[int]]:
        found = self._reader.typed_rows(payloads)
        doubts = {index for index, row in enumerate(found) if row is None or not self._has_all(row)}
        places = [index for index in range(len(found)) if index not in doubts]
        given: list[Any] = [found[index] for index in places]
        fitted = []
        for column, python_type, all_fit in self._columns:
            cells = list(map(dict.get, given, repeat(column.field), repeat(DEFAULT)))
            types = set(map(type, cells))
            if column.nullable and type(None) in types:
                types.remove(type(None))
            if not (types == {python_type} and all_fit([cell for cell in cells if cell is not None])):
                doubts.update(places[at] for at in _fit_each(column, cells))
            fitted.append(cells)
        rows: list[Row] = [()] * len(found)
        for index, row in zip(places, zip(*fitted, strict=True), strict=True):
            rows[index] = row
        return rows, doubts

    def learn(self, records: Sequence[Mapping[str, Any]]) -> None:
        return


def _fit_each(column: Column, cells: list[Any]) -> list[int]:
    """In place. Returns the indexes of the cells that do not fit."""
    fit, misfits = fitter(column.type), []
    for at, cell in enumerate(cells):
        if cell is KEEP or (cell is DEFAULT and column.has_default):
            continue
        if cell is None or cell is DEFAULT:
            cells[at] = None
            if not column.nullable:
                misfits.append(at)
            continue
        try:
            cells[at] = fit(cell)
        except DoesNotFit:
            misfits.append(at)
    return misfits


def _unchanged_by(to: Type) -> tuple[type | None, Callable[[list[Any]], bool]]:
    """A type of values, and what tells that a column takes all of some such values as they are."""
    if to.as_text or not to.holds_numerals:
        return None, bool
    if to.kind is Kind.INTEGER:
        bound = 1 << to.bits - 1
        return int, lambda values: -bound <= min(values) and max(values) < bound
    if to.kind is Kind.TEXT and to.length is None:
        return str, lambda values: (text := "".join(values)).isascii() and "\0" not in text
    if to.kind is Kind.FLOAT and to.bits == 64:
        return float, lambda values: not any(map(math.isnan, values))
    if to.kind is Kind.DECIMAL and to.length is not None and to.scale is not None:
        has_scale, whole_digits = Decimal(f"1e{-to.scale}").same_quantum, to.length - to.scale
        return (
            SchemaDecimal,
            lambda values: all(map(has_scale, values)) and max(map(Decimal.adjusted, values)) < whole_digits,
        )
    return {Kind.BOOLEAN: bool, Kind.DATE: date, Kind.UUID: UUID, Kind.BYTES: bytes}.get(to.kind), bool
