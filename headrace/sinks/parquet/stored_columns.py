"""Keeps the columns of the files that readers see in step with the folder's schema.

Only a stage with the current schema is published. The first commit after a change rewrites the older files
before it shows its own, so a wider value never lies beside a narrower column.
"""

import hashlib
from collections.abc import Sequence

import msgspec

from headrace.contracts.columns import Column
from headrace.sinks.files.stores import Store

from .definition import Definition, Definitions, names_and_types

# In a manifest, beside the names of the staged files: the columns that its commit gives to the folder.
NEW_COLUMNS = "columns"
_MOST_COUNTED_FILES = 10_000


class StoredColumns:
    def __init__(self, definitions: Definitions, store: Store) -> None:
        self._definitions = definitions
        self._store = store

    def are(self, columns: Sequence[Column]) -> bool:
        return self._definitions.current().stored == names_and_types(columns)

    def confirm(self, columns: Sequence[Column], files: int) -> bool:
        """In a publish, which has locked the definition: whether a stage with these columns is current."""
        definition = self._definitions.refresh()
        if not self._are_due(definition, columns):
            return False
        if definition.files < _MOST_COUNTED_FILES:
            self._definitions.write(msgspec.structs.replace(definition, files=definition.files + files))
        return True

    def rewrite(self, columns: Sequence[Column], stage: str | None) -> None:
        """Give the files these columns, as the first step of this stage's commit, or while none is due."""
        from .rewriting import Rewrite

        definitions, outbox, wanted = self._definitions, self._definitions.outbox, names_and_types(columns)

        def is_wanted(definition: Definition) -> bool:
            is_due = self._are_due(definition, columns) if stage is None else stage in outbox.published()
            return is_due and definition.stored != wanted

        def is_wanted_now() -> bool:
            with definitions.database.transaction(read_only=True):
                return is_wanted(definitions.refresh()) and (stage is not None or not outbox.published())

        if not is_wanted_now():
            return
        rewrite = Rewrite(self._store, definitions.current().stored or (), columns, definitions.plain)
        if rewrite.is_needed:
            tag = hashlib.sha256(msgspec.json.encode(wanted)).hexdigest()[:16]
            if not rewrite.run(tag, definitions.current().files - self._files_due(), is_wanted_now):
                return
        with definitions.locked() as definition:
            if is_wanted(definition):
                definition.stored = wanted
                definitions.write(definition)

    def _are_due(self, definition: Definition, columns: Sequence[Column]) -> bool:
        return names_and_types(self._definitions.file_columns(definition.schema)) == names_and_types(columns)

    def _files_due(self) -> int:
        with self._definitions.database.transaction(read_only=True):
            manifests = self._definitions.outbox.published().values()
        return sum(len(manifest.keys() - {NEW_COLUMNS}) for manifest in manifests)
