"""One schema for all the files of a folder, kept in the metastore.

Only a stage with the current schema is published. The first commit after a change rewrites the older files
before it shows its own, so a wider value never lies beside a narrower column.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec

from headrace.contracts.columns import Column, Kind, Schema, Type
from headrace.contracts.options import suggest
from headrace.schema import SchemaOptions, SchemaStore
from headrace.schema.declarations import spell
from headrace.sinks.files.hive import PartitionBy, is_mistakable
from headrace.sinks.files.stores import Store
from headrace_checkpoint import Busy, ConfigError, Database
from headrace_checkpoint.metastore.schemas import read_definition, write_definition

from .types import capabilities, check_declared

_MOST_COUNTED_FILES = 10_000


class _Definition(msgspec.Struct):
    partition_by: str | None
    schema: Schema
    # The columns of the files that readers see. Format 1 kept none.
    stored: tuple[Column, ...] | None = None
    # The partitions' fields that the files hold too.
    kept: list[str] = []
    files: int = 0  # How many were published, to tell when some are missing.


class FolderSchemaStore(SchemaStore):
    def __init__(
        self, database: Database, destination: str, store: Store, settings: Mapping[str, Any]
    ) -> None:
        self._levels: Sequence[PartitionBy] = settings["partition_by"] or ()
        self._plain = {by.field: by for by in self._levels if not by.unit}
        check_declared(settings["columns"] or {})
        self.options = SchemaOptions(
            settings, capabilities(settings), scalars={by.field: by.takes for by in self._levels}
        )
        self._database = database
        self._destination = destination
        self._store = store
        self._partition_by = ",".join(map(str, self._levels)) or None
        self._seen: _Definition | None = None
        self._settled: set[str] = set()  # The fields for which `note_folders` has nothing left to do.

    def schema(self) -> Schema:
        return self._definition().schema

    def forget(self) -> None:
        self._seen = None

    def file_columns(self, schema: Schema) -> list[Column]:
        """As in Hive, a folder's name stands for its column. But readers would take the text 007 for 7."""
        kept, columns = self._definition().kept, []
        for column in sorted(schema.columns, key=lambda column: column.field in self.options.reserved):
            by = self._plain.get(column.field)
            if by is None or len(schema.columns) == 1:
                columns.append(column)
            elif column.field in kept:
                columns.append(replace(column, name=by.key) if by.key == by.field else column)
        return columns

    @property
    def partitions(self) -> Mapping[str, PartitionBy]:
        """Those that are named by a field's own value, by that field."""
        return self._plain

    def dictionaries(self) -> list[str]:
        """pyarrow reads a folder's name as a dictionary, and refuses a column of that name that is none."""
        return [by.key for by in self._plain.values()]

    def note_folders(self, folders: Collection[str]) -> None:
        """Have the files hold a partition's text, if readers would misread the names of its folders."""
        types = {column.field: column.type for column in self.schema().columns}
        for by in self._levels if not self._definition().stored and folders else ():
            is_undeclared_path = by.field not in types and by.root not in self.options.declared
            if is_undeclared_path and all(by.value_in(folder) is None for folder in folders):
                raise ConfigError(
                    f"partition_by names the path {by.field!r}, which none of the first records has. "
                    f"Correct it or, if later records will have it, declare {by.root!r} in columns."
                )
        for field in self._plain.keys() & types.keys() - self._settled:
            by = self._plain[field]
            if types[field].kind is Kind.TEXT and any(is_mistakable(by.value_in(f) or "") for f in folders):
                # One name that is plainly text makes readers take them all for text.
                earlier = (by.value_in(path) for path, _ in self._store.files())
                if all(name is None or is_mistakable(name) for name in earlier):
                    with self._locked() as definition:
                        definition.kept = sorted({*definition.kept, field})
                        self._write(definition)
                self._settled.add(field)

    def alter(self, change: Callable[[Schema], Schema]) -> None:
        objections: dict[tuple[str, Column], str | None] = {}
        self.forget()
        # Once before the lock, since this reads the files that a change of type would rewrite.
        definition = self._definition()
        self._permitted(definition, _pinned(change(definition.schema), {*self._plain}), objections)
        with self._locked() as definition:
            old = definition.schema
            # A float cannot name a folder, so one stray fraction must not widen that column.
            new = _pinned(change(old), {*self._plain})
            if (new := self._permitted(definition, new, objections, is_final=True)) != old:
                self.check_partitioning(old, new)
                definition.schema = new
                self._write(definition)

    def _permitted(
        self,
        definition: _Definition,
        new: Schema,
        objections: dict[tuple[str, Column], str | None],
        *,
        is_final: bool = False,
    ) -> Schema:
        """The new schema, without the inferred changes of type that the files do not allow."""
        from .rewriting import Rewrite, is_small

        before = {column.field: column for column in definition.schema.columns}
        columns = {column.field: column for column in new.columns}
        for field in self._plain.keys() & before.keys():
            columns[field] = _as_partition(before[field], columns[field])
        new = replace(new, columns=tuple(columns.values()))
        retyped = Rewrite(self._store, self.file_columns(definition.schema), self.file_columns(new)).retyped
        if retyped and is_final and self._has_published_stages():
            raise Busy("a column is to widen, and waits for published files to reach the folder")
        files = dict(self._store.files()) if retyped else {}
        rewrite = Rewrite(self._store, definition.stored or (), self.file_columns(new))
        for column in (column for column in self.file_columns(new) if column.name in retyped):
            old = before[column.field]
            is_asked = column.field in self.options.declared
            if not is_asked and not is_small(files, definition.files):
                columns[old.field] = replace(old, may_widen=False)
                continue
            for path in files:
                if (path, column) not in objections:
                    objections[path, column] = rewrite.objection(path, column.name)
                if (why := objections[path, column]) and is_asked:
                    raise ConfigError(
                        f"columns says that {old.field!r} is {spell(column.type)}, but its column cannot "
                        f"change to that from {spell(old.type)}: {why}. Declare another type, such as json."
                    )
                if why:
                    columns[old.field] = replace(
                        old, may_widen=False, inferred=old.type.kind is not Kind.INTEGER
                    )
                    break
        return replace(new, columns=tuple(columns.values()))

    def check_partitioning(self, old: Schema, new: Schema) -> None:
        """Before the first columns are fixed, since the layout of the files cannot be corrected later."""
        fields = [column.field for column in new.columns]
        numbers = {c.field for c in new.columns if c.type.kind in (Kind.INTEGER, Kind.FLOAT)}
        for by in self._levels if fields and not old.columns else ():
            if by.unit and by.field in numbers:
                raise ConfigError(
                    f"partition_by={by} needs times, and {by.field!r} holds numbers. Declare their unit in "
                    f"columns, as in {by.field}:timestamp from epoch_ms."
                )
            if by.field not in fields and by.root not in fields:
                raise ConfigError(
                    f"partition_by names the field {by.field!r}, which none of the first records has. "
                    f"{suggest(by.field, fields)} If later records will have it, declare it in columns."
                )

    def pin(self, fields: set[str]) -> None:
        """Keep these columns of integers from ever widening by themselves, unless they have already."""
        self.alter(lambda stored: _pinned(stored, fields))

    def is_stored(self, columns: Sequence[Column]) -> bool:
        """Whether the files that readers see have been given these columns."""
        return self._definition().stored == _bare(columns)

    def confirm(self, columns: Sequence[Column], files: int) -> bool:
        """In a publish, which has locked the definition: whether a stage with these columns is current."""
        self._seen = definition = self._read()
        if _bare(self.file_columns(definition.schema)) != _bare(columns):
            return False
        if definition.files < _MOST_COUNTED_FILES:
            self._write(msgspec.structs.replace(definition, files=definition.files + files))
        return True

    def rewrite(self, columns: Sequence[Column], stage: str | None) -> None:
        """Give the files these columns, as the first step of this stage's commit, or while none is due."""
        from .rewriting import Rewrite

        def is_wanted(definition: _Definition) -> bool:
            if stage is None:
                is_due = _bare(self.file_columns(definition.schema)) == _bare(columns)
            else:
                is_due = self._has_published_stages(stage)
            return is_due and definition.stored != _bare(columns)

        def is_wanted_now() -> bool:
            with self._database.transaction(read_only=True):
                self._seen = self._read()
                return is_wanted(self._seen) and (stage is not None or not self._has_published_stages())

        if not is_wanted_now():
            return
        rewrite = Rewrite(self._store, self._definition().stored or (), columns, self._plain)
        if rewrite.is_needed:
            tag = hashlib.sha256(msgspec.json.encode(_bare(columns))).hexdigest()[:16]
            if not rewrite.run(tag, self._definition().files - self._files_due(), is_wanted_now):
                return
        with self._locked() as definition:
            if is_wanted(definition):
                definition.stored = _bare(columns)
                self._write(definition)

    def _stages(self) -> list[tuple[str, str]]:
        query = "SELECT name, target FROM headrace_staged_files WHERE destination = ? AND number IS NOT NULL"
        return self._database.rows(query, (self._destination,))

    def _has_published_stages(self, name: str | None = None) -> bool:
        return any(name in (None, found) for found, _ in self._stages())

    def _files_due(self) -> int:
        with self._database.transaction(read_only=True):
            return sum(manifest.count('.staged"') for _, manifest in self._stages())

    @contextmanager
    def _locked(self) -> Iterator[_Definition]:
        """The definition, while no one else can change it or publish."""
        try:
            with self._database.transaction():
                self._database.lock_definitions()
                query = "UPDATE headrace_schemas SET stages = stages WHERE destination = ?"
                self._database.run(query, (self._destination,))
                self._seen = self._read()
                yield self._seen
        except BaseException:
            self.forget()
            raise

    def _definition(self) -> _Definition:
        if self._seen is None:
            with self._database.transaction(read_only=True):
                self._seen = self._read()
        return self._seen

    def _write(self, definition: _Definition) -> None:
        write_definition(self._database, self._destination, msgspec.json.encode(definition).decode())

    def _read(self) -> _Definition:
        installed = self._database.has_table("headrace_schemas")
        if not (text := installed and read_definition(self._database, self._destination)):
            return _Definition(self._partition_by, Schema(), stored=())
        definition = msgspec.json.decode(text, type=_Definition)
        if (stored := definition.partition_by) != self._partition_by:
            if definition.stored == () and not definition.files:  # Nothing was published, so it starts anew.
                return _Definition(self._partition_by, Schema(), stored=())
            remedy = f"Set partition_by={stored}" if stored else "Leave partition_by out"
            raise ConfigError(
                f"the folder's files are {f'partitioned by {stored}' if stored else 'not partitioned'}, and "
                f"readers cannot mix layouts. {remedy}, or write to another folder."
            )
        if definition.stored is None:  # Format 1 wrote JSON as plain strings.
            as_text = Type(kind=Kind.JSON, as_text=True)
            columns = (
                replace(c, type=as_text) if c.type.kind is Kind.JSON else c for c in definition.schema.columns
            )
            definition.schema, self._seen = Schema(columns=tuple(columns)), definition
            definition.stored = _bare(self.file_columns(definition.schema))
        return definition


def _as_partition(old: Column, new: Column) -> Column:
    if old.type.kind in (Kind.UNKNOWN, new.type.kind) or new.type.kind is Kind.TEXT:
        return new
    if new.inferred:
        return replace(old, inferred=False)
    raise ConfigError(
        f"columns says that {new.field!r} is {spell(new.type)}, but the folders are named by it, so it can "
        "only change to text."
    )


def _bare(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Without what makes no difference to a file."""
    typed = (column for column in columns if column.type.kind is not Kind.UNKNOWN)
    return tuple(Column(name=c.name, field=c.field, type=c.type) for c in sorted(typed, key=lambda c: c.name))


def _pinned(schema: Schema, fields: set[str]) -> Schema:
    columns = (
        replace(c, inferred=False) if c.field in fields and c.type.kind is Kind.INTEGER else c
        for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))
