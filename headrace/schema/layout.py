"""One mapping of fields to one row of a schema: the long way, which gives a reason for every refusal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from headrace.contracts import Chunk, Reject
from headrace.contracts.columns import DEFAULT, Column, Kind, Row, Schema, Type
from headrace.formats.fitting import DoesNotFit, fits, fitter
from headrace.formats.values import show

from .metadata import METADATA
from .options import OVERFLOW, SchemaOptions


class NeedsSchemaChange(Reject):
    """The row would fit if the schema grew to hold `wish`. Unless it does, this is the cause."""

    def __init__(self, cause: str, wish: Mapping[str, Any]) -> None:
        super().__init__(cause)
        self.wish = wish


class Layout:
    """A row holds the values of `columns`: those of `fields`, then any overflow, then any metadata."""

    def __init__(
        self, schema: Schema, options: SchemaOptions, field_types: Callable[[], Mapping[str, Type]] = dict
    ) -> None:
        """`field_types` gives the types that writers' schemas have for new columns."""
        self._field_types = field_types
        self.schema = schema
        self.new_fields = options.new_fields(schema)
        self._options = options
        self._lacking = options.lacking(schema)
        writable = {column.field: column for column in schema.columns if not column.generated}
        self._fits = {field: fitter(column.type) for field, column in writable.items()}
        reserved = [writable.pop(name) for name in options.reserved if name in writable]
        if options.key in writable:
            writable[options.key] = replace(writable[options.key], nullable=True)
        self.fields = list(writable.values())
        self.columns = self.fields + reserved
        self._steps = [(column, column.field, self._fits[column.field]) for column in self.fields]
        self._overflow = next((column for column in reserved if column.field == OVERFLOW), None)
        self.no_overflow = (DEFAULT if self._overflow and self._overflow.has_default else None,)
        self._metadata = [column for column in reserved if column.field in METADATA]
        self._known = {*writable, *options.declared}
        self._generated = {column.field for column in schema.columns if column.generated}

    @property
    def is_complete(self) -> bool:
        """Whether it has every column that the options ask for. Until then it makes no row."""
        return bool(self.columns) and not self._lacking

    def row(self, fields: Mapping[str, Any]) -> Row:
        """A row up to its metadata.

        Raises `Reject`, or `NeedsSchemaChange` if a change of schema is all it needs.
        """
        row: list[Any] = []
        wish: dict[str, Any] = {}
        cause = "the record has no field to make a column of"
        for column, field, fit in self._steps:
            if (value := fields.get(field)) is None:
                row.append(_nothing(column, given=field in fields))
                continue
            try:
                row.append(fit(value))
            except DoesNotFit as reason:
                cause = f"field {show(field)}: {show(value)} {reason}"
                if column.type.kind is Kind.UNKNOWN:
                    self._require_storable(field, value)
                elif not ((wider := self._options.capabilities.wider(column)) and fits(wider, value)):
                    raise Reject(cause) from None
                wish[field] = value
        new = {} if self._known.issuperset(fields) else self._new(fields)
        if self._overflow:
            row.append(self._cell(self._overflow, new or None))
        elif new and self.new_fields == "add":
            self.require_room([new])
            for field, value in new.items():
                self._require_storable(field, value)
            cause = self._no_room(next(iter(new)))  # For the case that other records take the room first.
            wish |= new
        if wish or not self.is_complete:
            raise NeedsSchemaChange(cause, wish)
        return tuple(row)

    def metadata(self, chunk: Chunk, index: int) -> Row:
        """The end of each of a record's rows. Raises `Reject`."""
        return tuple(
            [self._cell(column, METADATA[column.field].read(chunk, index)) for column in self._metadata]
        )

    def require_room(self, unplaced: Sequence[Mapping[str, Any]]) -> None:
        new = list(dict.fromkeys(field for wish in unplaced for field in wish if field not in self._known))
        if new and len(self.schema.columns) + len(new) > self._options.max_columns:
            raise Reject(self._no_room(new[0]))

    def _cell(self, column: Column, value: object) -> object:
        try:
            return _nothing(column, given=False) if value is None else self._fits[column.field](value)
        except DoesNotFit as reason:
            raise Reject(f"column {column.name}: {show(value)} {reason}") from None

    def _new(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        if self.new_fields == "ignore":
            return {}
        new = {field: value for field, value in fields.items() if field not in self._known}
        if self.new_fields == "overflow":
            return new
        for field in new:
            if not isinstance(field, str) or field != field.encode(errors="replace").decode():
                raise Reject(f"the name of field {show(field)} is not text")
            if field in self._generated:
                raise Reject(f"field {show(field)}: its column is generated, so it takes no value")
            if field in self._options.reserved:
                raise Reject(
                    f"field {show(field)}: Headrace fills that column itself; rename it in a transform"
                )
            if self.new_fields == "reject" and field != self._options.key:
                twins = [known for known in self._known if known.casefold() == field.casefold()]
                hint = f"{twins[0]!r} differs in case" if twins else "add one, or set new_fields"
                raise Reject(f"field {show(field)} has no column; {hint}")
        return new

    def _no_room(self, field: str) -> str:
        return f"field {show(field)} has no column, and max_columns is {self._options.max_columns}"

    def _require_storable(self, field: str, value: object) -> None:
        if value is not None and (why := self._options.capabilities.objection(value)):
            to = self._field_types().get(field)
            if to is None or not fits(to, value):
                raise Reject(f"field {show(field)}: {show(value)} {why}")


def _nothing(column: Column, *, given: bool) -> object:
    if column.has_default and not given:
        return DEFAULT
    if not column.nullable:
        state = "null" if given else "missing"
        raise Reject(f"field {show(column.field)} is {state}, but its column is NOT NULL")
    return None
