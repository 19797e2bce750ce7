"""Which table a checkpoint stores into: the table itself, however it is spelled.

A table that is gone is a change. So is an empty one in its place, where it can be told from the old one. One
that holds rows was restored or rebuilt, and one that was only emptied is the user's own business.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from headrace.contracts import DestinationChanged
from headrace_checkpoint import ConfigError, StoredIngest
from headrace_checkpoint.metastore.bindings import (
    has_published,
    read_binding,
    rename_destination,
    write_binding,
)
from headrace_checkpoint.metastore.layout import stored_version
from headrace_checkpoint.metastore.routes import ROUTED, StoredRoutes
from headrace_checkpoint.metastore.schemas import read_definition

from .table import Catalog, Table

_TABLE, _KEYED = "table ", " keyed by "


def table_label(name: str, key: str | None) -> str:
    return _TABLE + name + (_KEYED + key if key else "")


def parse_table_label(label: str) -> tuple[str, str | None] | None:
    name, _, key = label.removeprefix(_TABLE).partition(_KEYED)
    return (name, key or None) if label.startswith(_TABLE) else None


class _Bound(msgspec.Struct, frozen=True):
    """`place` is where the name was found, and a `serial` means something only within its `scope`."""

    name: str
    full_name: str
    place: tuple[str, ...]
    scope: int | None
    exists: bool
    serial: int | None
    marked: bool


class Binding:
    """Every method runs inside the caller's transaction."""

    def __init__(self, table: Table, ingest: str) -> None:
        self._table = table
        self._database = table.database
        self._ingest = ingest
        self._has_pinned = False
        self._checked: tuple[int | None, bool] | None = None
        # Whether the table is no longer as the metastore has it.
        self.is_stale = False

    def describe(self) -> Catalog | None:
        """The table. Raises `DestinationChanged` unless it is the one that holds what is published."""
        if not self._has_pinned:
            bound, self._has_pinned = self._read(self._ingest), True
            if bound and bound.name == self._table.name and bound.scope == self._table.scope():
                self._table.pin(bound.place)
        catalog = self._table.describe()
        if catalog is None or (catalog.serial, catalog.marked) != self._checked:
            self._check(catalog)
        return catalog

    def existed(self) -> bool:
        """Whether the metastore has known a table of this name. Format 1 kept only its schema."""
        then = self._read(self._ingest)
        return bool(then and then.exists) or bool(read_definition(self._database, self._table.full_name()))

    def store(self, catalog: Catalog | None) -> None:
        then, now = self._read(self._ingest), self._now(catalog)
        if then and then.full_name != now.full_name and then.name != now.name:
            rename_destination(self._database, then.full_name, now.full_name)
        if then != now:
            write_binding(self._database, self._ingest, msgspec.json.encode(now).decode())
        self.is_stale = False

    def writers(
        self, known: Sequence[StoredIngest], open_table: Callable[[str], Table]
    ) -> list[StoredIngest]:
        catalog = self._table.describe()
        now, found = self._now(catalog), []
        for writer in known:
            if writer.identity.get("destination", "").endswith(ROUTED):
                found += [writer] * self._is_a_route_of(writer)
                continue
            if not (parsed := parse_table_label(writer.identity.get("destination", ""))):
                continue
            # Its own name may be that of a route.
            theirs = open_table(parsed[0])
            bound = self._read(self._ingest if writer.ingest == self._ingest else writer.ingest)
            in_scope = bound is not None and bound.scope == now.scope
            if bound and in_scope:
                theirs.pin(bound.place)
            is_gone = False
            with suppress(ConfigError):  # That another ingest's table is refused is no matter to this one.
                is_gone = theirs.describe() is None
            if theirs.stored_in() == self._table.stored_in():
                found.append(writer)
            elif bound and bound.exists and catalog and is_gone:
                # Renamed. Without serials, only its rows suggest that.
                is_same = (
                    bound.serial == now.serial if in_scope and now.serial else not self._table.is_empty()
                )
                found += [writer] * (is_same and not self._is_taken(now, known, writer))
        return found

    def _is_a_route_of(self, writer: StoredIngest) -> bool:
        if not writer.identity["destination"].startswith(_TABLE):
            return False
        bindings = StoredRoutes(self._database, writer.ingest).bindings()
        return any(msgspec.json.decode(b, type=_Bound).full_name == self._table.full_name() for b in bindings)

    def _is_taken(self, now: _Bound, known: Sequence[StoredIngest], besides: StoredIngest) -> bool:
        """Whether another ingest knew the table by this name, so that it cannot be a renamed one."""
        others = (self._read(writer.ingest) for writer in known if writer is not besides)
        return not now.serial and any(bound and bound.full_name == now.full_name for bound in others)

    def _check(self, catalog: Catalog | None) -> None:
        then, now = self._read(self._ingest), self._now(catalog)
        if stored_version(self._database) and has_published(self._database, self._ingest):
            where = f"The table {self._table.name!r} in {self._database.label}"
            counted = f"and the checkpoint of {self._ingest!r} counts records as stored there."
            # Format 1 kept no binding, and only its notes on a table show that there was one.
            existed = then.exists if then else read_definition(self._database, now.full_name) is not None
            if existed and catalog is None:
                raise DestinationChanged(f"{where} was dropped or renamed, {counted}")
            if then and existed and self._is_another(then, now) and self._table.is_empty():
                raise DestinationChanged(f"{where} was replaced by an empty one, {counted}")
        self._checked = None if catalog is None else (catalog.serial, catalog.marked)
        self.is_stale = then != now

    def _is_another(self, then: _Bound, now: _Bound) -> bool:
        if now.serial is None:
            return then.marked and not now.marked
        return then.scope == now.scope and then.serial != now.serial

    def _now(self, catalog: Catalog | None) -> _Bound:
        table = self._table
        serial, marked = (catalog.serial, catalog.marked) if catalog else (None, False)
        return _Bound(
            table.name, table.full_name(), table.place(), table.scope(), bool(catalog), serial, marked
        )

    def _read(self, ingest: str) -> _Bound | None:
        text = stored_version(self._database) and read_binding(self._database, ingest)
        return msgspec.json.decode(text, type=_Bound) if text else None
