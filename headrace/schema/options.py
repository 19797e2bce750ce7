"""What the options say about a schema, whatever the data holds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

from headrace.contracts import Option
from headrace.contracts.columns import NESTED, Column, Kind, Schema, Type
from headrace.contracts.options import choice, count
from headrace_checkpoint import ConfigError, Position

from .declarations import Declaration, declarations, spell
from .inference import Capabilities
from .metadata import METADATA
from .widening import Widening, changed_to, leaves, widens_to, with_fields_of

OVERFLOW = "_overflow"

_KEY_KINDS = (Kind.INTEGER, Kind.TEXT, Kind.UUID, Kind.BYTES)
_NO_KEY_KINDS = (Kind.UNKNOWN, Kind.JSON, *NESTED)
_LOOSE_KINDS = (Kind.UNKNOWN, Kind.NUMBER, Kind.ANY, Kind.OTHER)


def _metadata_names(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple | set) else str(value).split(",")
    names = {"_" + str(item).strip().lower().removeprefix("_") for item in items if str(item).strip()}
    if not names <= {*METADATA, "_all"}:
        raise ValueError(f"all, or some of {','.join(name[1:] for name in METADATA)}")
    return [name for name in METADATA if name in names or "_all" in names]


SCHEMA_OPTIONS: Sequence[Option] = (
    Option(
        "columns",
        "Types to give to fields instead of inferring them: id:integer,at:timestamp from epoch_ms.",
        declarations,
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
    Option("max_new_columns", "So is one that would add more than this many at once.", count, 100),
)


class SchemaOptions:
    """`key` has the fields that the record's key fills in where its payload lacks them.

    `scalars` are fields that can widen only to text, each with whether that would help a value.
    """

    # The start of the command that replays this ingest's dead letters.
    replay_command = "headrace dead-letters replay"
    # In a routed ingest, the route that this schema is of.
    route: str | None = None

    def __init__(
        self,
        settings: Mapping[str, Any],
        capabilities: Capabilities,
        *,
        key: Sequence[str] = (),
        scalars: Mapping[str, Callable[[object], bool]] | None = None,
    ) -> None:
        self.capabilities = capabilities
        self.key = key
        self.scalars = dict(scalars or {})
        self.scalars |= dict.fromkeys(key, lambda value: capabilities.retypes_keys)
        self.keeps_missing = bool(key) and settings.get("missing_fields") == "keep"
        # Otherwise the key may be any text, whatever the first payloads have in its field.
        self.has_typed_key = len(key) > 1 or settings.get("key_from") == "value"
        # Set by the core, if a writer's schema gives the key's types.
        self.key_follows_writer = False
        self.max_columns: int = min(settings["max_columns"], capabilities.max_columns)
        self.max_new_columns: int = settings["max_new_columns"]
        self.declarations: Mapping[str, Declaration] = settings["columns"] or {}
        self.declared = {field: capabilities.storable(each.type) for field, each in self.declarations.items()}
        self.metadata: Sequence[str] = settings["metadata_columns"] or ()
        self._new_fields: str | None = settings["new_fields"]
        # The columns that come last in a row, and that no field of a record may fill.
        self.reserved = [*[OVERFLOW] * (self._new_fields == "overflow"), *self.metadata]
        if self.keeps_missing and OVERFLOW in self.reserved:
            raise ConfigError(
                f"missing_fields=keep cannot keep the fields inside {OVERFLOW}. Choose another new_fields."
            )
        for name in self.reserved:
            if name in self.declared or name in key:
                raise ConfigError(
                    f"Headrace fills the column {name} itself. Leave it out of columns and key."
                )

    def new_fields(self, schema: Schema) -> str:
        if not schema.columns and not self.declared:
            return "add"  # The first records say what the fields are.
        return self._new_fields or ("add" if schema.ours else "reject")

    def lacking(self, schema: Schema) -> list[str]:
        """The fields that have no column yet as the options ask for it. Raises if they never can."""
        fields = {column.field for column in schema.columns if not column.generated}
        narrow = [old.field for old in schema.columns if self._as_declared(old, schema.ours) != old]
        wanted = dict.fromkeys([*self.declared, *self.reserved, *self.key])
        lacking = [field for field in wanted if field not in fields]
        if lacking and not schema.ours and self._new_fields != "add":
            raise ConfigError(
                f"the options need a column {lacking[0]!r} that can be written, and the table has none. "
                "Add it yourself: Headrace did not create the table, so it does not alter it."
            )
        return lacking + narrow

    def as_declared(self, schema: Schema) -> Schema:
        """With each column that is declared wider than it is changed to that type."""
        return replace(schema, columns=tuple(self._as_declared(old, schema.ours) for old in schema.columns))

    def _as_declared(self, column: Column, is_ours: bool) -> Column:
        if (to := self.declared.get(column.field)) is None or column.generated:
            return column
        old, written = column.type, self.declarations[column.field].type
        to = with_fields_of(to, old) if column.inferred else to
        is_alike = old.kind in (to.kind, written.kind)
        takes_it = old.kind is Kind.NUMBER and to.kind in (Kind.INTEGER, Kind.FLOAT)
        if is_ours and not takes_it and widens_to(old, to) and (not is_alike or not widens_to(to, old)):
            # A struct that was inferred goes on gaining fields, for the runs that do not declare it.
            gains = column.inferred and to.kind in NESTED and old.kind is not Kind.UNKNOWN
            return replace(column, type=changed_to(old, to), inferred=gains, may_widen=not gains)
        # Another run may have declared it wider, and this one is to go on.
        was_widened = not column.inferred and (old.kind is not Kind.TEXT or old.spells)
        is_json_for_nested = old.kind is Kind.JSON and (written.item or written.fields)
        if is_ours and widens_to(to, old) and (is_alike or was_widened or is_json_for_nested):
            return column
        if old.kind in _LOOSE_KINDS or (is_alike and not is_ours):
            return column
        remedy = (
            "A column can only widen" if is_ours else "Headrace does not alter a table that it did not create"
        )
        raise ConfigError(
            f"columns says that {column.field!r} is {spell(written)}, but its column holds {spell(old)} "
            f"already. {remedy}, so declare another type, such as json."
        )

    def widening(self, column: Column) -> Widening | None:
        """How the column follows the values by itself, if it does."""
        if column.type.kind is not Kind.UNKNOWN and (not column.inferred or column.field in self.declared):
            return None
        return Widening(self.capabilities, gains_only=not column.may_widen)

    def new_leaves(self, value: object) -> int:
        """How many columns of a file a new field with this value would take."""
        is_nested = self.capabilities.infers_structs and isinstance(value, dict | list | tuple)
        return leaves(self.capabilities.infer([value])) if is_nested else 1

    def grow(
        self,
        schema: Schema,
        unplaced: Sequence[Mapping[str, Any]],
        position: Position,
        known: Mapping[str, Type] | None = None,
    ) -> Schema:
        """The schema with the declared columns, and with room for the fields that it could not place.

        `position` is a sample, and `known` has the types that a writer's schema gives to fields.
        """
        kinds = {name: METADATA[name].kind if name in METADATA else Kind.JSON for name in self.reserved}
        if "_position" in kinds and len(position) > 1:
            kinds["_position"] = Kind.TEXT
        types = {name: self.capabilities.storable(Type(kind=kind)) for name, kind in kinds.items()}
        if (is_new := not schema.columns) and unplaced:
            # The first records may all be wide, but one that is far wider than the rest is not to count.
            sizes = [sum(map(self.new_leaves, row.values())) for row in unplaced]
            most = median_low(sizes) + self.max_new_columns
            unplaced = [row for row, size in zip(unplaced, sizes, strict=True) if size <= most]
        schema = self._with(self.as_declared(schema), self.declared)
        room = self.max_columns - len(types.keys() - {column.field for column in schema.columns})
        schema = self._with_room_for(schema, unplaced, room, known or {})
        if self.key:
            schema = self._with(schema, dict.fromkeys(self.key, Type(kind=Kind.TEXT)))
            if is_new:
                schema = replace(schema, columns=tuple(map(self._as_key, schema.columns)))
        return self._with(schema, types)

    def _with_room_for(
        self, schema: Schema, unplaced: Iterable[Mapping[str, Any]], room: int, known: Mapping[str, Type]
    ) -> Schema:
        columns, types = {column.field: column for column in schema.columns}, self.capabilities.types
        values: dict[str, list[Any]] = {}
        width = sum(leaves(column.type) for column in schema.columns)
        for row in unplaced:
            added = sum(field not in columns and field not in values for field in row)
            if not added or width + added <= room:
                width += added
                for field, value in row.items():
                    values.setdefault(field, []).extend([] if value is None else [value])

        for field, seen in values.items():
            if (old := columns.get(field)) is None:
                name = self.capabilities.column_name(field, (column.name for column in columns.values()))
                old = Column(name=name, field=field, type=types[Kind.UNKNOWN], inferred=True)
            if (widening := self.widening(old)) is None:
                continue
            if is_untyped := old.type.kind is Kind.UNKNOWN:
                to = widening.new_type(seen, known.get(field))
            else:
                to = widening.wider(old.type, seen, known.get(field))
            if (added := leaves(to) - leaves(old.type)) > 0 and width + added > room:
                to, added = types[Kind.JSON] if is_untyped else old.type, 0
            width += added
            columns[field] = replace(old, type=to, inferred=True)
        return replace(schema, columns=tuple(columns.values()))

    def _as_key(self, column: Column) -> Column:
        if column.field not in self.key or not column.inferred:
            return column
        kind = column.type.kind
        if self.key_follows_writer and kind not in _NO_KEY_KINDS:
            return column
        is_kept = kind in _KEY_KINDS or (self.has_typed_key and kind not in _NO_KEY_KINDS)
        return replace(column, type=column.type if is_kept else Type(kind=Kind.TEXT), inferred=False)

    def _with(self, schema: Schema, types: Mapping[str, Type]) -> Schema:
        columns = {column.field: column for column in schema.columns}
        for field, to in types.items():
            if field not in columns:
                name = self.capabilities.column_name(field, (column.name for column in columns.values()))
                columns[field] = Column(name=name, field=field, type=to)
        return replace(schema, columns=tuple(columns.values()))
