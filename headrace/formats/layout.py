"""One mapping of fields to one row of a schema: the long way, which gives a reason for every refusal."""

from collections.abc import Mapping
from typing import Any

from headrace.contracts import Reject

from .fitting import Misfit, fits, fitter
from .inference import Traits
from .schema import DEFAULT, Column, Kind, Row, Schema
from .values import show


class Outgrown(Reject):
    """The row would fit if the schema grew to hold `wish`. Unless it does, this is the cause."""

    def __init__(self, cause: str, wish: Mapping[str, Any]) -> None:
        super().__init__(cause)
        self.wish = wish


class Layout:
    """Rows hold the values of `columns`, in that order."""

    def __init__(self, schema: Schema, traits: Traits, settings: Mapping[str, Any]) -> None:
        self.schema = schema
        self.columns = [column for column in schema.columns if not column.generated]
        self._traits = traits
        self._new_fields = settings["new_fields"] or ("add" if schema.ours else "reject")
        self._max_columns = min(settings["max_columns"], traits.max_columns)
        self._fits = [(column, column.field, fitter(column.type)) for column in self.columns]
        self._known = {column.field for column in self.columns}
        self._generated = {column.field for column in schema.columns if column.generated}

    def row(self, fields: Mapping[str, Any]) -> Row:
        """Raises `Reject`, or `Outgrown` if nothing is wrong that a change of the schema could not mend."""
        row: list[Any] = []
        wish: dict[str, Any] = {}
        cause = ""
        for column, field, fit in self._fits:
            if (value := fields.get(field)) is None:
                row.append(_nothing(column, given=field in fields))
                continue
            try:
                row.append(fit(value))
            except Misfit as misfit:
                cause = f"field {show(field)}: {show(value)} {misfit}"
                if column.type.kind is Kind.UNKNOWN:
                    self._require_storable(field, value)
                elif not ((wider := self._traits.wider(column)) and fits(wider, value)):
                    raise Reject(cause) from None
                wish[field] = value
        if not self._known.issuperset(fields) and (new := self._new(fields)):
            wish |= new
            cause = f"field {show(next(iter(new)))} has no column, and max_columns is {self._max_columns}"
            if len(self.schema.columns) + len(new) > self._max_columns:
                raise Reject(cause)
            for field, value in new.items():
                self._require_storable(field, value)
        if wish:
            raise Outgrown(cause, wish)
        if not row:
            raise Reject("the record has no field to make a column of")
        return tuple(row)

    def _new(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        new = {field: value for field, value in fields.items() if field not in self._known}
        if self._new_fields == "ignore":
            return {}
        for field in new:
            if not isinstance(field, str) or field != field.encode(errors="replace").decode():
                raise Reject(f"the name of field {show(field)} is not text")
            if field in self._generated:
                raise Reject(f"field {show(field)}: its column is generated, so it takes no value")
            if self._new_fields == "reject":
                twins = [known for known in self._known if known.casefold() == field.casefold()]
                hint = f"names must match in case, unlike {twins[0]!r}" if twins else "see new_fields"
                raise Reject(f"field {show(field)} has no column; add one, or {hint}")
        return new

    def _require_storable(self, field: str, value: object) -> None:
        if value is not None and self._traits.infer([value]).kind is Kind.UNKNOWN:
            raise Reject(f"field {show(field)}: no type of column would hold {show(value)} unchanged")


def _nothing(column: Column, *, given: bool) -> object:
    if column.has_default and not given:
        return DEFAULT
    if not column.nullable:
        raise Reject(
            f"field {show(column.field)} is {'null' if given else 'missing'}, but its column is NOT NULL"
        )
    return None
