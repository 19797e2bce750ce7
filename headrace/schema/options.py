"""What the options say about a schema, whatever the data holds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from headrace.contracts import Option
from headrace.contracts.columns import Column, Kind, Schema, Type
from headrace.contracts.options import choice, count
from headrace_checkpoint import ConfigError, Position

from .inference import Capabilities, grow
from .metadata import METADATA

OVERFLOW = "_overflow"

_DECLARABLE = ("boolean", "integer", "float", "decimal", "text", "bytes", "timestamp", "date", "uuid", "json")
_KEY_KINDS = (Kind.INTEGER, Kind.TEXT, Kind.UUID, Kind.BYTES)
_LOOSE_KINDS = (Kind.UNKNOWN, Kind.NUMBER, Kind.ANY, Kind.OTHER)


def _declarations(value: object) -> dict[str, Type]:
    expected = (
        f"field:type pairs such as id:integer,total:decimal(12,2), of the types {', '.join(_DECLARABLE)}"
    )
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, list | tuple) else re.split(r",(?!\s*\d+\s*\))", str(value))
        parts = [str(item).rpartition(":") for item in items if str(item).strip()]
        pairs = [(field.strip(), name) for field, _, name in parts]
    declared = {}
    for field, name in pairs:
        word = "".join(str(name).lower().split())
        digits = re.fullmatch(r"decimal\(([1-9]\d{0,2}),(\d{1,3})\)", word)
        if field in declared:
            raise ValueError(f"each field once, unlike {field!r}")
        if not field or not isinstance(field, str):
            raise ValueError(expected)
        if digits and int(digits[2]) <= int(digits[1]):
            declared[field] = Type(kind=Kind.DECIMAL, length=int(digits[1]), scale=int(digits[2]))
        elif word in _DECLARABLE:
            declared[field] = Type(kind=Kind(word))
        else:
            raise ValueError(expected)
    return declared


def _metadata_names(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple | set) else str(value).split(",")
    names = {"_" + str(item).strip().lower().removeprefix("_") for item in items if str(item).strip()}
    if not names <= {*METADATA, "_all"}:
        raise ValueError(f"all, or some of {','.join(name[1:] for name in METADATA)}")
    return [name for name in METADATA if name in names or "_all" in names]


SCHEMA_OPTIONS: Sequence[Option] = (
    Option(
        "columns",
        "Types to give to fields instead of inferring them: id:integer,at:timestamp.",
        _declarations,
    ),
    Option(
        "new_fields",
        "What becomes of a field that has no column: add, overflow, ignore or reject. "
        "By default add in a table that Headrace created, and reject in any other.",
        choice("add", "overflow", "ignore", "reject"),
    ),
    Option(
        "metadata_columns",
        "Columns for the record's topic, partition, position, timestamp, key or headers; or all.",
        _metadata_names,
    ),
    Option("max_columns", "A record that would need more columns is a dead letter.", count, 1000),
)


class SchemaOptions:
    """`key` is a field that the sink fills in where a record lacks it."""

    def __init__(
        self, settings: Mapping[str, Any], capabilities: Capabilities, *, key: str | None = None
    ) -> None:
        self.capabilities = capabilities
        self.key = key
        self.max_columns: int = min(settings["max_columns"], capabilities.max_columns)
        self.declared: Mapping[str, Type] = settings["columns"] or {}
        self.metadata: Sequence[str] = settings["metadata_columns"] or ()
        self._new_fields: str | None = settings["new_fields"]
        # The columns that come last in a row, and that no field of a record may fill.
        self.reserved = [*[OVERFLOW] * (self._new_fields == "overflow"), *self.metadata]
        for name in self.reserved:
            if name in self.declared or name == key:
                raise ConfigError(
                    f"Headrace fills the column {name} itself. Leave it out of columns and key."
                )

    def new_fields(self, schema: Schema) -> str:
        if not schema.columns and not self.declared:
            return "add"  # The first records say what the fields are.
        return self._new_fields or ("add" if schema.ours else "reject")

    def lacking(self, schema: Schema) -> list[str]:
        """The fields that the options ask for and that have no column yet. Raises if they never can."""
        columns = {column.field: column for column in schema.columns if not column.generated}
        for field, to in self.declared.items():
            if field in columns and (kind := columns[field].type.kind) not in (to.kind, *_LOOSE_KINDS):
                raise ConfigError(
                    f"columns says that {field!r} is {to.kind}, but its column holds {kind} already. "
                    "Change the one or the other."
                )
        wanted = dict.fromkeys([*self.declared, *self.reserved, *filter(None, [self.key])])
        lacking = [field for field in wanted if field not in columns]
        if lacking and not schema.ours and self._new_fields != "add":
            raise ConfigError(
                f"the options need a column {lacking[0]!r} that can be written, and the table has none. "
                "Add it yourself: Headrace did not create the table, so it does not alter it."
            )
        return lacking

    def adopt(self, types: Mapping[str, Type]) -> dict[str, Type]:
        """Those types of a writer's schema that a new column can have."""
        decimal = self.capabilities.types.get(Kind.DECIMAL)
        needs_precision = decimal is not None and decimal.length is not None
        exact = self.capabilities.exact_decimal()
        return {
            field: exact if needs_precision and to.kind is Kind.DECIMAL and to.length is None else to
            for field, to in types.items()
            if field != self.key and to.kind in (Kind.TEXT, Kind.DECIMAL, Kind.JSON)
        }

    def grow(
        self,
        schema: Schema,
        unplaced: Iterable[Mapping[str, Any]],
        position: Position,
        known: Mapping[str, Type] | None = None,
    ) -> Schema:
        """The schema with the declared columns, the unplaced and the rest.

        `position` is a sample, and `known` has the types that a writer's schema gives to fields.
        """
        types = {
            name: Type(kind=METADATA[name].kind if name in METADATA else Kind.JSON) for name in self.reserved
        }
        if "_position" in types and len(position) > 1:
            types["_position"] = Type(kind=Kind.TEXT)
        is_new = not schema.columns
        schema = self._with(schema, self.declared)
        room = self.max_columns - len(types.keys() - {column.field for column in schema.columns})
        schema = grow(schema, unplaced, self.capabilities, room, known or {})
        if self.key:
            schema = self._with(schema, {self.key: Type(kind=Kind.TEXT)})
            if is_new:
                schema = replace(schema, columns=tuple(map(self._as_key, schema.columns)))
        return self._with(schema, types)

    def _as_key(self, column: Column) -> Column:
        if column.field != self.key or not column.inferred:
            return column
        to = column.type if column.type.kind in _KEY_KINDS else Type(kind=Kind.TEXT)
        return replace(column, type=to, inferred=False)

    def _with(self, schema: Schema, types: Mapping[str, Type]) -> Schema:
        columns = {column.field: column for column in schema.columns}
        for field, to in types.items():
            if field not in columns:
                name = self.capabilities.column_name(field, (column.name for column in columns.values()))
                columns[field] = Column(name=name, field=field, type=to)
        return replace(schema, columns=tuple(columns.values()))
