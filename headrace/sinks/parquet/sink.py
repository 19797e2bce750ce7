"""The sink for a folder of Parquet files.

A stage is some files, and committing moves them into the folder.
"""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import msgspec

from headrace.contracts import Buffer, Changes, SinkContext, Stage, StagedSink, Url
from headrace.contracts.changes import Encoding
from headrace.contracts.columns import Column
from headrace.sinks.files.hive import check_partitioning, folders_of
from headrace.sinks.files.options import PARQUET_OPTIONS
from headrace.sinks.files.places import place_of
from headrace_checkpoint import ConfigError, HeadraceError, StoredIngest

from .binding import Binding
from .schema_store import FolderSchemaStore
from .stored_columns import NEW_COLUMNS, StoredColumns

if TYPE_CHECKING:
    from .buffer import ParquetBuffer

_FILES = "Parquet files"


class ParquetSink(StagedSink):
    options = PARQUET_OPTIONS
    schema_store: FolderSchemaStore

    def __init__(self, url: Url, options: Mapping[str, object] | None = None) -> None:
        super().__init__(url, options)
        if importlib.util.find_spec("pyarrow") is None:
            raise ConfigError("Parquet needs pyarrow: pip install 'headrace[parquet]'")
        self._place = place_of(url)
        self._holds_metastore = False
        self.default_name = self._place.name

    @property
    def label(self) -> str:
        # A folder that carries its own metastore may be moved. Any other is known by its path.
        return _FILES if self._holds_metastore else f"{_FILES} in {self._place}"

    def configure(self, topics: Sequence[str], metastore: str | None) -> str:
        url, self._holds_metastore = self._place.choose_metastore(metastore)
        return url

    def local_part(self) -> str | None:
        return "a local folder" if self._place.path else None

    def create(self) -> None:
        if self._holds_metastore:
            self._place.open().create()

    def open(self, context: SinkContext) -> None:
        self._store = self._place.open()
        self._binding = Binding(self._store, context.metastore, context.ingest, self.label)
        self.schema_store = FolderSchemaStore(
            context.metastore.database, self.label, self._store, self.settings
        )
        self._stored = StoredColumns(self.schema_store.definitions, self._store)

    def check(self) -> None:
        self._store.check()
        self._binding.check()
        options, schema = self.schema_store.options, self.schema_store.schema()
        fields = {*options.lacking(schema), *(column.field for column in schema.columns)}
        for by in self.settings["partition_by"] or ():
            if fields.isdisjoint([by.field, by.root]) and options.new_fields(schema) != "add":
                raise ConfigError(f"partition_by needs a column for {by.field!r}. Declare it in columns.")

    def attach(self, ingest: StoredIngest) -> None:
        self._binding.attach(ingest)
        schemas = self.schema_store
        schemas.forget()  # The folder may have had another name.
        schemas.widen_as_declared()
        if schemas.options.declared and not self._stored.are(
            columns := schemas.file_columns(schemas.schema())
        ):
            self._stored.rewrite(columns, None)

    def writers(self, known: Sequence[StoredIngest]) -> Sequence[StoredIngest]:
        return self._binding.writers(known)

    def follows(self, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        return own.identity.get("destination", "").startswith(_FILES) and self._binding.follows(own)

    def preview(self, changes: Changes) -> None:
        if by := self.settings["partition_by"]:
            check_partitioning(by, self.schema_store.schema(), changes.schema)
            folders_of(changes, by)

    def encoding(self, columns: Sequence[Column]) -> Encoding:
        return Encoding.ARROW

    def open_buffer(self) -> Buffer:
        from .buffer import ParquetBuffer  # Here, since a supervisor has no use for pyarrow.

        self._binding.check()
        self._store.create()
        by, size = self.settings["partition_by"] or (), self.settings["file_size"]
        return ParquetBuffer(self.schema_store, by, self._store.scratch_folder, size)

    def stage(self, name: str, buffer: Buffer) -> dict[str, Any]:
        """Returns the path in the folder for each staged file, and the columns if they are new."""
        held, schemas = cast("ParquetBuffer", buffer), self.schema_store
        self._binding.check()
        schemas.forget()
        held.files.seal()  # First, so that a change of columns makes no further files.
        held.conform(columns := schemas.file_columns(schemas.schema()))
        files = held.files.seal()
        targets = {} if self._stored.are(columns) else {NEW_COLUMNS: msgspec.to_builtins(columns)}
        for index, file in enumerate(files):
            stem = f"{name}-{index:03}"
            targets[f"{stem}.staged"] = f"{file.folder}/{stem}.parquet".removeprefix("/")
            self._store.write(f"{stem}.staged", file.blob.blocks())
        return targets

    def confirm(self, buffer: Buffer) -> bool:
        held = cast("ParquetBuffer", buffer)
        return self._stored.confirm(held.columns, len(held.files.seal()))

    def commit(self, stage: Stage) -> None:
        if (columns := stage.manifest.pop(NEW_COLUMNS, None)) is not None:
            self._stored.rewrite(msgspec.convert(columns, list[Column]), stage.name)
        # On a retry a file that is in neither place was moved, and then compacted or deleted by its user.
        staged, missing = stage.manifest if stage.is_retry else self._store.staged(), []
        for name, target in stage.manifest.items():
            if stage.is_retry:
                self._store.check_movable(name, target)
            if name in staged or self._store.has(target):
                self._store.move(name, target)
            else:
                missing.append(target)
        if missing:
            raise HeadraceError(
                f"the published file {missing[0]} is neither staged nor in the folder. If runners on "
                "several machines write here, they must all see the same folder. Otherwise restore the file, "
                "or accept its loss by running this in the metastore: "
                f"DELETE FROM headrace_staged_files WHERE name = '{stage.name}'"
            )

    def discard(self, name: str) -> None:
        for staged in self._store.staged():
            if staged.startswith(name):
                self._store.delete(staged)
