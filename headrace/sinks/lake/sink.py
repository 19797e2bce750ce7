"""The staged sink for a table in a lake. pyarrow and the format's library are loaded once it is used."""

import importlib.util
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import msgspec

from headrace.contracts import Buffer, Changes, Compaction, SinkContext, Stage, StagedSink, Url
from headrace.contracts.changes import Encoding
from headrace.contracts.columns import NESTED, Column, Kind, Schema
from headrace.schema import SchemaOptions
from headrace.schema.inference import Capabilities
from headrace.schema.keys import KEY_OPTIONS
from headrace.sinks.files.options import PARQUET_OPTIONS
from headrace.sinks.files.types import capabilities, check_declared
from headrace_checkpoint import Busy, ConfigError, StoredIngest

from .options import LAKE_OPTIONS

if TYPE_CHECKING:
    from .buffer import AppendBuffer
    from .keyed_buffer import KeyedBuffer
    from .schema_store import LakeSchemaStore
    from .table import LakeTable


class LakeSink(StagedSink):
    options = (*PARQUET_OPTIONS, *LAKE_OPTIONS, *KEY_OPTIONS)
    schema_store: "LakeSchemaStore"
    # The format's library, and the extra that installs it.
    library: ClassVar[str]
    extra: ClassVar[str]

    def __init__(self, url: Url, options: Mapping[str, object] | None = None) -> None:
        super().__init__(url, options)
        for module in (self.library, "pyarrow"):
            if importlib.util.find_spec(module) is None:
                raise ConfigError(f"{url.scheme}:// needs {module}: pip install 'headrace[{self.extra}]'")
        check_declared(self.settings["columns"] or {})
        self.key = self.settings["key"] or ()

    @property
    @abstractmethod
    def table_name(self) -> str:
        """For messages."""

    @abstractmethod
    def open_table(self) -> "LakeTable": ...

    def capabilities(self) -> Capabilities:
        # A partition is a column here, so its name is free.
        return replace(capabilities(self.settings), reserved_names=frozenset())

    def open(self, context: SinkContext) -> None:
        from .binding import Binding
        from .maintenance import Maintenance
        from .schema_store import LakeSchemaStore
        from .stages import Stages

        self._binding = Binding(self.open_table, context, self.label, self.table_name)
        options = SchemaOptions(self.settings, self.capabilities(), key=self.key)
        self.schema_store = LakeSchemaStore(self._binding, options, self.settings)
        self._stages = Stages(self._binding, self.settings["file_size"], self.settings["retention"])
        self._maintenance = Maintenance(self._binding, self._stages, self.settings)
        self._staged_after = 0  # So many widenings.

    @property
    def _table(self) -> "LakeTable":
        return self._binding.table

    def check(self) -> None:
        self._binding.check()
        options, schema = self.schema_store.options, self.schema_store.reread()
        self._binding.check_key(self.key)
        if self.key and self._binding.exists:
            self._check_keyed(schema)
        fields = {*options.lacking(schema), *(column.field for column in schema.columns)}
        if not self._binding.exists:
            self._table.check_creatable()
            for by in self.settings["partition_by"] or ():
                if fields.isdisjoint([by.field, by.root]) and options.new_fields(schema) != "add":
                    raise ConfigError(f"partition_by needs a column for {by.field!r}. Declare it in columns.")

    def attach(self, ingest: StoredIngest) -> None:
        self._binding.rename_from(ingest.identity.get("destination", self.label))
        self._binding.bind()
        self._binding.bind_key(self.key)
        self._binding.leave_note()
        self._stages.sweep()
        self.schema_store.reread()
        with suppress(Busy):  # Stages are waiting. A pipeline commits them, and then widens.
            self.schema_store.widen_as_declared()

    def writers(self, known: Sequence[StoredIngest]) -> Sequence[StoredIngest]:
        return self._binding.writers(known)

    def follows(self, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        then = own.identity.get("destination", "")
        return then.lower().startswith(self.extra) and self._binding.follows(then)

    def preview(self, changes: Changes) -> None:
        from .buffer import reject_unfit
        from .creation import first_layout, with_first_types
        from .keyed_buffer import as_plain_rows

        if self._binding.exists:
            plain = as_plain_rows(changes, self.key) if self.key else changes
            reject_unfit(plain, self.schema_store.layout, self._table)
            changes.reject(plain.causes)
        elif (levels := self.settings["partition_by"]) and changes.schema.columns:
            first_layout(self._table, with_first_types(changes.schema, levels), levels)

    def encoding(self, columns: Sequence[Column]) -> Encoding | None:
        # The kernel knows of no NOT NULL inside a value.
        return None if self.key or self.schema_store.layout.strict_inside else Encoding.ARROW

    def open_buffer(self) -> Buffer:
        from .buffer import AppendBuffer
        from .keyed_buffer import KeyedBuffer

        self._binding.bind()
        self.schema_store.reread()
        if self.key:
            return KeyedBuffer(self.schema_store, self._table)
        return AppendBuffer(self.schema_store, self._table, self.settings["file_size"])

    def stage(self, name: str, buffer: Buffer) -> Any:
        from .buffer import require_accepted
        from .keyed_buffer import KeyedBuffer
        from .stages import Manifest

        held = cast("AppendBuffer | KeyedBuffer", buffer)
        self._binding.bind(after_last_committed=True)
        self._staged_after = self._binding.definition.widenings
        self.schema_store.reread()
        require_accepted(held.layout, layout := self.schema_store.layout)
        if held.layout:
            self._binding.bind_key(self.key)
        if isinstance(held, KeyedBuffer):
            files = self._stages.write(name, (([content], "") for content in held.contents()))
            return msgspec.to_builtins(Manifest(files, is_keyed=bool(files)))
        files = self._stages.write(name, ((file.blob.blocks(), file.folder) for file in held.sealed()))
        return msgspec.to_builtins(Manifest(files, layout.spec, sorted(held.has_nan)))

    def confirm(self, buffer: Buffer) -> bool:
        definition = self._binding.read()
        # Deletes that found no table may have rows to delete by now.
        is_early = cast("AppendBuffer | KeyedBuffer", buffer).layout is None and bool(definition.table_id)
        return definition.widenings == self._staged_after and not is_early

    def last_committed(self) -> int:
        return self._binding.last_committed()

    def commit(self, stage: Stage) -> None:
        self._stages.commit(stage)

    def discard(self, name: str) -> None:
        self._stages.discard(name)

    def compact(self, run: Compaction) -> None:
        self._maintenance.run(run)

    def _check_keyed(self, schema: Schema) -> None:
        from .merging import require_rewritable

        require_rewritable(self._table, self.table_name)
        for column in schema.columns:
            if column.field in self.key:
                if column.type.kind in (*NESTED, Kind.JSON):
                    raise ConfigError(
                        f"the column {column.name!r} holds no single value. Choose another key."
                    )
            elif self.schema_store.options.keeps_missing and not column.nullable:
                raise ConfigError(
                    f"missing_fields=keep would leave the column {column.name!r} of a new row null, and it "
                    "is NOT NULL. Allow nulls in it, or set missing_fields=clear."
                )
