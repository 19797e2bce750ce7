"""Binds an outbox to one table, and notices when the table or the metastore is no longer what it was.

The table carries a marker: the number of the last stage that it holds, under an id that is minted here. When
an operator accepts a change, a new id is minted, so nothing that the table says of the old one counts.
"""

import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import msgspec

from headrace.contracts import DestinationChanged, SinkContext
from headrace.contracts.columns import Column
from headrace_checkpoint import Busy, ConfigError, StoredIngest
from headrace_checkpoint.metastore.bindings import rename_destination
from headrace_checkpoint.metastore.key_versions import forget_versions
from headrace_checkpoint.metastore.outbox import Outbox
from headrace_checkpoint.metastore.schemas import lock_definition, read_definition, write_definition

from .table import LakeTable

log = logging.getLogger("headrace")


class Definition(msgspec.Struct):
    """What the metastore keeps about a table."""

    marker: str = ""
    table_id: str | None = None
    base: int = 0  # The stages up to this one are from before the marker.
    widenings: int = 0
    key: tuple[str, ...] = ()
    # What Headrace knows of the columns beyond the table's own notes, and those that have no type yet.
    columns: tuple[Column, ...] = ()
    ingests: list[str] = []
    unaware: list[str] = []  # The ingests that have not accepted a change that another has.


class Binding:
    def __init__(
        self, open_table: Callable[[], LakeTable], context: SinkContext, label: str, name: str
    ) -> None:
        """`label` keys the outbox, and `name` is for messages."""
        self._open_table, self.name = open_table, name
        self.definition = Definition()
        self.exists = False
        self._context, self._label = context, label
        self._database = context.metastore.database
        self.outbox = Outbox(self._database, label)
        self._is_installed = self._has_note = self._is_unchanged = False
        self._committed = self._published = 0

    @cached_property
    def table(self) -> LakeTable:
        """On first use: a format's library takes too long to import for the event loop, which must report."""
        return self._open_table()

    def check(self) -> str | None:
        """Load the table's latest version. Raises `DestinationChanged` if the checkpoint relies on another.

        If it does not, returns what has changed.
        """
        self._is_unchanged = False
        # The metastore first: both only move forward, so the table is then at least as new.
        self._is_installed = self._is_installed or self._context.metastore.is_installed()
        if self._is_installed:
            with self._database.transaction(read_only=True):
                self.definition = self.read()
            self._committed, self._published = self.outbox.numbers() if self.definition.marker else (0, 0)
        self.exists = self.table.refresh()
        if (change := self._change()) and self._context.has_published():
            raise DestinationChanged(
                f"{change}, and the checkpoint of {self._context.ingest!r} counts records as stored there."
            )
        self._is_unchanged = not change
        return change

    def bind(self, *, after_last_committed: bool = False) -> None:
        """The same, and then take the table as it is if the checkpoint does not rely on it.

        The core asks for `last_committed` before each stage and commit, which spares loading the table again.
        """
        change = None if after_last_committed and self._is_unchanged else self.check()
        seen, ingest = self.definition, str(self._context.ingest)
        table_id = self.table.id if self.exists else None
        if not change and seen.marker and seen.table_id == table_id and ingest in seen.ingests:
            return
        is_adopted = change is not None and ingest not in seen.unaware
        with self.locked() as definition:
            if is_adopted and definition.marker == seen.marker:
                self._adopt(definition, table_id)
            definition.marker = definition.marker or secrets.token_hex(8)
            definition.table_id = definition.table_id or table_id
            definition.ingests = sorted({*definition.ingests, ingest})
            definition.unaware = [name for name in definition.unaware if name != ingest]
        if self.check():
            raise Busy(f"{self.name} has changed again")

    def check_key(self, key: tuple[str, ...]) -> None:
        """A run or a replay with another key, or none, would write past the versions of newer rows."""
        stored = self.definition.key
        if stored and stored != key and self.exists and self.table.id == self.definition.table_id:
            raise ConfigError(
                f"{self.name} has one row for each {','.join(stored)}. Set key={','.join(stored)}, or write "
                "to another table."
            )

    def bind_key(self, key: tuple[str, ...]) -> None:
        """After `bind`. A table that had no key can be given one."""
        if self.definition.key != key:
            with self.locked() as definition:
                self.definition = definition
                self.check_key(key)
                definition.key = key

    def count_as_held(self, number: int) -> None:
        """For a stage that changes nothing, while there is no table to carry the marker."""
        marker = self.definition.marker
        with self.locked() as definition:
            if definition.marker == marker:
                definition.base = max(definition.base, number)

    def last_committed(self) -> int:
        return self._committed if self.check() else self.held()

    def held(self) -> int:
        """The number of the last stage that the loaded version holds."""
        marker = self.table.marker(self.definition.marker) if self.exists else None
        return self.definition.base if marker is None else marker

    def read(self, label: str | None = None) -> Definition:
        """Inside the caller's transaction."""
        text = read_definition(self._database, label or self._label)
        return msgspec.json.decode(text, type=Definition) if text else Definition()

    @contextmanager
    def locked(self) -> Iterator[Definition]:
        """The definition, to change in place while no one else can change it or publish."""
        with self._database.transaction():
            lock_definition(self._database, self._label)
            yield (definition := self.read())
            write_definition(self._database, self._label, msgspec.json.encode(definition).decode())
        self.definition = definition

    def has_pending(self) -> bool:
        """Whether a stage was published and not committed at the last check."""
        return self._committed < self._published

    def follows(self, label: str) -> bool:
        """Whether this is the table that was known under another label."""
        with self._database.transaction(read_only=True):
            known = self.read(label).table_id
        return known is not None and self.table.refresh() and self.table.id == known

    def rename_from(self, label: str) -> None:
        if label != self._label:
            with self._database.transaction():
                rename_destination(self._database, label, self._label)

    def writers(self, known: Sequence[StoredIngest]) -> list[StoredIngest]:
        """Each ingest leaves a note beside the table, so that one with another metastore finds it."""
        paths = self.table.folder.list(f"{self.table.hidden}/writers") if self.table.refresh() else []
        notes = (self.table.folder.read(path) for path in paths if path.endswith(".json"))
        noted = {w.id: w for w in (msgspec.json.decode(note, type=StoredIngest) for note in notes if note)}
        noted |= {w.id: w for w in known if w.id in noted or w.identity.get("destination") == self._label}
        return list(noted.values())

    def leave_note(self) -> None:
        if self._has_note or not self.exists:
            return
        for own in self._context.metastore.writers():
            if own.ingest == self._context.ingest:
                path, note = f"{self.table.hidden}/writers/{own.id}.json", msgspec.json.encode(own)
                if self.table.folder.read(path) != note:
                    self.table.folder.write(path, [note])
        self._has_note = True

    def _change(self) -> str | None:
        definition, name = self.definition, self.name
        if self._context.ingest in definition.unaware:
            return f"{name} was replaced or rolled back"
        if definition.table_id is None:
            return None
        if not self.exists:
            return f"{name} was dropped, moved or renamed"
        if self.table.id != definition.table_id:
            return f"{name} was replaced by another table"
        if self.table.was_rolled_back(definition.marker):
            return f"{name} was rolled back or restored to an earlier version"
        if (held := self.held()) < self._committed:
            return f"{name} was restored: it holds {held} of the {self._committed} stages that it was given"
        if held > self._published and held > (published := self.outbox.numbers()[1]):
            return f"The metastore was restored: it knows {published} of the {held} stages that {name} holds"
        return None

    def _adopt(self, definition: Definition, table_id: str | None) -> None:
        is_same = definition.table_id == table_id
        # Published stages lie in the table's folder, so those of another table cannot follow.
        is_stuck = not is_same or self.held() > self._published
        if not is_same:
            if self.has_pending():
                log.warning("%s: going on without what was published for the old table", self.name)
            definition.columns, definition.key = (), ()
        forget_versions(self._database, self._label)  # They would keep older changes from rows that are gone.
        definition.base = self._published if is_stuck else max(self._committed, self.held())
        definition.marker, definition.table_id = secrets.token_hex(8), table_id
        definition.unaware, self._has_note = definition.ingests, False
        definition.widenings += 1
