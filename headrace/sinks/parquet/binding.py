"""Which folder a checkpoint stores into. The folder keeps a note of each ingest, and takes it along."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from headrace.contracts import DestinationChanged
from headrace.sinks.files.stores import LocalStore, Store
from headrace_checkpoint import Metastore, StoredIngest
from headrace_checkpoint.metastore.bindings import (
    has_published,
    read_binding,
    rename_destination,
    write_binding,
)
from headrace_checkpoint.metastore.layout import stored_version
from headrace_checkpoint.metastore.schemas import read_definition

_UNKNOWN = StoredIngest(ingest="", id="", metastore="", identity={}, topics={})


class Binding:
    """`label` is the folder's name in the metastore."""

    def __init__(self, store: Store, metastore: Metastore, ingest: str, label: str) -> None:
        self._store = store
        self._database = metastore.database
        self._ingest = ingest
        self._label = label

    def writers(self, known: Sequence[StoredIngest]) -> list[StoredIngest]:
        noted = {
            name: msgspec.json.decode(note, type=StoredIngest) for name, note in self._store.notes().items()
        }
        # Format 1 left no notes.
        if (inside := self._store.metastore_url()) and self._path() is not None:
            with closing(Metastore(inside, read_only=True)) as metastore:
                noted |= {writer.id: writer for writer in metastore.writers()}
        noted |= {w.id: w for w in known if w.id in noted or w.identity.get("destination") == self._label}
        if not noted and not self._has_schema() and self._store.has_files():
            return [_UNKNOWN]
        return list(noted.values())

    def follows(self, own: StoredIngest) -> bool:
        """A copy has the note too, but then the original is still in its place."""
        then = _path_of(own.identity.get("destination", ""))
        return own.id in self._store.notes() and not (then and own.id in LocalStore(then).notes())

    def check(self) -> None:
        """Raise `DestinationChanged` if the checkpoint has published into a folder that this is not."""
        with self._database.transaction(read_only=True):
            if not (stored_version(self._database) and has_published(self._database, self._ingest)):
                return
            bound = read_binding(self._database, self._ingest)
        if bound is None:
            is_gone = (path := self._path()) is not None and not path.exists()
        else:
            # A folder that was copied without its hidden files still has the others.
            is_gone = msgspec.json.decode(bound) not in self._store.notes() and not self._store.has_files()
        if is_gone:
            raise DestinationChanged(
                f"The folder of {self._label} was removed, moved or replaced, and the checkpoint of "
                f"{self._ingest!r} counts records as stored there."
            )

    def attach(self, writer: StoredIngest) -> None:
        self.check()
        if self._store.notes().get(writer.id) != (note := msgspec.json.encode(writer)):
            self._store.write_note(writer.id, note)
        with self._database.transaction():
            if (then := writer.identity.get("destination", self._label)) != self._label:
                rename_destination(self._database, then, self._label)
            if read_binding(self._database, self._ingest) is None:
                write_binding(self._database, self._ingest, msgspec.json.encode(writer.id).decode())

    def _path(self) -> Path | None:
        return _path_of(self._label)

    def _has_schema(self) -> bool:
        with self._database.transaction(read_only=True):
            return bool(stored_version(self._database) and read_definition(self._database, self._label))


def _path_of(label: str) -> Path | None:
    """Of a local folder whose metastore is elsewhere."""
    place = Path(label.partition(" in ")[2])
    return place if place.is_absolute() else None
