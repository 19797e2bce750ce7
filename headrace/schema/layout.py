"""One mapping of fields to one row of a schema: the slow path, which gives a reason for every refusal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from headrace.contracts import Chunk, Reject
from headrace.contracts.columns import DEFAULT, KEEP, Column, Kind, Row, Schema, Type
from headrace.formats.conversions import Conversion
from headrace.formats.fitting import DoesNotFit, Fit, fits, fitter
from headrace.formats.shaping import SEPARATOR
from headrace.formats.values import show

from .metadata import METADATA
from .options import OVERFLOW, SchemaOptions
from .remedies import truncating_declaration, wider_declaration, with_command
from .widening import leaves


class NeedsSchemaChange(Reject):
    """The row would fit if the schema grew to hold `unplaced`. Unless it does, this is the cause."""

    def __init__(self, cause: str, unplaced: Mapping[str, Any]) -> None:
        super().__init__(cause)
        self.unplaced = unplaced


class _Misfit(NamedTuple):
    column: Column
    value: object
    why: str

    def __str__(self) -> str:
        return f"field {show(self.column.field)}: {show(self.value)} {self.why}"


class Layout:
    """A row holds the values of `columns`: those of `fields`, then any overflow, then any metadata."""

    def __init__(
        self,
        schema: Schema,
        options: SchemaOptions,
        field_types: Callable[[], Mapping[str, Type]] = dict,
        *,
        is_flattened: bool = False,
    ) -> None:
        """`field_types` gives the types that writers' schemas have for new columns."""
        self._is_flattened = is_flattened
        self._width = sum(leaves(column.type) for column in schema.columns)
        self._field_types = field_types
        self.schema = schema
        self.keeps_missing = options.keeps_missing
        self.new_fields = options.new_fields(schema)
        self._options = options
        self._lacking = options.lacking(schema)
        writable = {column.field: column for column in schema.columns if not column.generated}
        self._fits = {field: self.conversion(c)[0] or fitter(c.type) for field, c in writable.items()}
        reserved = [writable.pop(name) for name in options.reserved if name in writable]
        for field in writable.keys() & options.key:
            writable[field] = replace(writable[field], nullable=True)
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

    def declaration(self, column: Column) -> tuple[Type, Conversion | None]:
        return self._options.declarations.get(column.field, (column.type, None))

    def conversion(self, column: Column) -> tuple[Fit | None, Any]:
        """What converts and fits a value, if a conversion is declared, and any `Conversion.in_bulk`."""
        declared, conversion = self.declaration(column)
        if conversion is None:
            return None, None
        return conversion.fitter(declared, column.type), conversion.in_bulk(column.type)

    def fitter(self, field: str) -> Fit:
        """What makes a cell of the field's value, or of one that it would have if it had a column yet."""
        known = self._field_types().get(field) if field not in self._fits else None
        return self._fits.get(field) or (fitter(known) if known else lambda value: value)

    def row(self, fields: Mapping[str, Any]) -> Row:
        """A row up to its metadata.

        Raises `Reject`, or `NeedsSchemaChange` if a change of schema is all it needs.
        """
        row: list[Any] = []
        misfits: list[_Misfit] = []
        if self.keeps_missing:
            fields = self._with_kept(fields)
        may_keep = bool(self._options.key)
        for column, field, fit in self._steps:
            if (value := fields.get(field)) is KEEP and may_keep:
                row.append(KEEP)
                continue
            try:
                # A conversion gives None for JSON's null in text.
                if value is None or (fitted := fit(value)) is None:
                    fitted = _nothing(column, given=field in fields)
                row.append(fitted)
            except DoesNotFit as reason:
                misfits.append(_Misfit(column, value, str(reason)))
        new = {} if self._known.issuperset(fields) else self._new(fields)
        if self._overflow:
            row.append(self._cell(self._overflow, new or None))
        if self.new_fields != "add":
            new = {}
        if misfits or new or not self.is_complete:
            self._refuse(misfits, new)
        return tuple(row)

    def _with_kept(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        # A flattened object that is null has no fields, and clears them all.
        nulls = [name for name, value in fields.items() if value is None] if self._is_flattened else []
        cleared = tuple(name + SEPARATOR for name in nulls if name not in self._known)
        missing = {field: None if field.startswith(cleared) else KEEP for _, field, _ in self._steps}
        return {**missing, **fields}

    def _refuse(self, misfits: Sequence[_Misfit], new: Mapping[str, Any]) -> NoReturn:
        self.require_room([new])
        options, known, added, stuck = self._options, self._field_types(), 0, []
        for field, value in new.items():
            added += options.new_leaves(value)
            if why := self._objection(field, value, known):
                stuck.append(
                    _Misfit(Column(name=field, field=field, type=Type(kind=Kind.UNKNOWN)), value, why)
                )
        for misfit in misfits:
            column, value, _ = misfit
            if column.field in self._lacking:
                continue  # It is about to change as declared.
            if column.type.kind is Kind.UNKNOWN:
                added += options.new_leaves(value) - 1
                if why := self._objection(column.field, value, known):
                    stuck.append(misfit._replace(why=why))
                continue
            widening = options.widening(column)
            wider = widening and widening.wider(column.type, [value], known.get(column.field))
            if wider and fits(wider, value):
                added += leaves(wider) - leaves(column.type)
            else:
                stuck.append(misfit)
        if stuck:
            raise Reject(self._with_remedy(stuck, known))
        unplaced = {**{column.field: value for column, value, _ in misfits}, **new}
        # A writer's schema is no accident, however wide it is.
        if added > options.max_new_columns and self.schema.columns and unplaced.keys().isdisjoint(known):
            cause = (
                f"it would add {added:,} columns at once, and max_new_columns is {options.max_new_columns:,}"
            )
            raise Reject(with_command(cause, options, {}, "--max-new-columns", str(added)))
        # The cause is for the case that the schema does not change after all.
        if new:
            raise NeedsSchemaChange(self._no_room(next(iter(new))), unplaced)
        if misfits:
            raise NeedsSchemaChange(self._with_remedy(misfits, known), unplaced)
        raise NeedsSchemaChange("the record has no field to make a column of", unplaced)

    def _with_remedy(self, misfits: Sequence[_Misfit], known: Mapping[str, Type]) -> str:
        options, wider = self._options, {}
        for misfit in misfits:
            column, value, _ = misfit
            found = self.schema.ours and wider_declaration(options, column, value, known.get(column.field))
            if not (found := found or truncating_declaration(options, column, value)):
                return str(misfit)
            wider[column.field] = found
        return with_command(str(misfits[0]), options, wider)

    def metadata(self, chunk: Chunk, index: int) -> Row:
        """The end of each of a record's rows. Raises `Reject`."""
        return tuple(
            [self._cell(column, METADATA[column.field].read(chunk, index)) for column in self._metadata]
        )

    def require_room(self, unplaced: Sequence[Mapping[str, Any]]) -> None:
        new = list(dict.fromkeys(field for row in unplaced for field in row if field not in self._known))
        if new and self._width + len(new) > self._options.max_columns:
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
        if self._options.key:  # What is kept has no value to give a new column its type.
            new = {field: None if value is KEEP else value for field, value in new.items()}
        if self._is_flattened:  # Or an object that is null at times would get a column beside its fields'.
            new = {field: value for field, value in new.items() if value is not None}
        if self.new_fields == "overflow":
            return new
        for field in new:
            if not isinstance(field, str) or field != field.encode(errors="replace").decode():
                raise Reject(f"the name of field {show(field)} is not text")
            if field in self._generated:
                raise Reject(f"field {show(field)}: its column is generated, so it takes no value")
            if field in self._options.reserved:
                raise Reject(f"field {show(field)}: Headrace fills that column itself; rename it with select")
            if self.new_fields == "reject" and field not in self._options.key:
                twins = [known for known in self._known if known.casefold() == field.casefold()]
                hint = f"{twins[0]!r} differs in case" if twins else "add one, or set new_fields"
                raise Reject(f"field {show(field)} has no column; {hint}")
        return new

    def _no_room(self, field: str) -> str:
        return f"field {show(field)} has no column, and max_columns is {self._options.max_columns}"

    def _objection(self, field: str, value: object, known: Mapping[str, Type]) -> str | None:
        if value is None or (field in known and fits(known[field], value)):
            return None
        return self._options.capabilities.objection(value)


def _nothing(column: Column, *, given: bool) -> object:
    if column.has_default and not given:
        return DEFAULT
    if not column.nullable:
        state = "null" if given else "missing"
        raise Reject(f"field {show(column.field)} is {state}, but its column is NOT NULL")
    return None
