"""One pipeline's routes: claimed in the metastore, bound to their destinations, and opened on first use."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from headrace.contracts import Sink, StagedSink, TransactionalSink
from headrace.formats.routing import PROVISIONAL, ROUTE_DEFAULTS
from headrace.writing.writer import SinkWriter
from headrace_checkpoint import CheckpointGone, ConfigError, HeadraceError, Metastore, StoredIngest
from headrace_checkpoint.metastore.bindings import IngestRoute, rename_destination
from headrace_checkpoint.metastore.layout import VERSION, stored_version
from headrace_checkpoint.metastore.routes import ROUTED, StoredRoute, StoredRoutes

from .destinations import Destinations
from .names import Naming
from .repeats import refuse_repeats
from .template import Values, dump_values, load_values

# Opens a sink for an ingest's name, with the options of its format that differ from the ingest's.
Opener: TypeAlias = Callable[[Sink, str, Mapping[str, Any]], SinkWriter]


@dataclass(slots=True, eq=False)
class Route:
    stored: StoredRoute
    values: Values
    writer: SinkWriter | None = None
    is_ready: bool = False  # Whether this pipeline has seen it bound to its destination.

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def is_provisional(self) -> bool:
        """Its sink may yet get other options, so it is not bound to its destination."""
        return PROVISIONAL in self.stored.options


class Routes:
    """A route is never removed or renamed, so what is known of one stays true.

    Over a metastore that is only read, new routes are kept in memory and nothing is bound.
    """

    def __init__(self, destinations: Destinations, ingest: str, metastore: Metastore, opener: Opener) -> None:
        self._destinations = destinations
        self._ingest = ingest
        self._metastore = metastore
        self._database = metastore.database
        self._opener = opener
        self.stored = StoredRoutes(metastore.database, ingest)
        is_table = isinstance(destinations.example, TransactionalSink)
        self._naming = Naming(destinations.template, metastore.database, is_table)
        self.known: dict[Values, Route] = {}
        self._sinks: list[Sink] = []

    def load(self) -> list[Route]:
        """All of them, with those that other pipelines have added, by name."""
        if self._database.exists():
            with self._database.transaction(read_only=True):
                self._learn(self.stored.read() if self._has_table() else ())
        return sorted(self.known.values(), key=lambda route: route.name)

    def has_room(self) -> bool:
        return len(self.known) < int(self._destinations.settings["max_tables"])

    def claim(self, wanted: Mapping[Values, Mapping[str, Any]]) -> dict[Values, str]:
        """Add these routes, each with its format's defaults, in their order and while there is room.

        One that is there with provisional defaults gets these instead.
        Returns the names of those that were left out because they are someone else's tables.
        """
        database, place = self._database, self._destinations.place
        with database.transaction(read_only=database.read_only):
            if not database.read_only:
                database.lock_definitions()
            has_table = self._has_table()
            self._learn(self.stored.read() if has_table else ())
            theirs = self.stored.owners(place) if has_table else []
            ours = [(route.name, route.stored.values) for route in self.known.values()]
            owners = {self._naming.fold(name): (name, values) for name, values in (*theirs, *ours)}
            names = {values: name for name, values in owners.values()}
            room = self._destinations.settings["max_tables"] - len(self.known)
            added, foreign = list[StoredRoute](), {}
            for values in (each for each in wanted if each not in self.known):
                if len(added) >= room:
                    break
                name = names.get(text := dump_values(values)) or self._free_name(values, owners)
                if (
                    text not in names
                    and not self._destinations.lists(name, values)
                    and self._naming.is_foreign(name)
                ):
                    foreign[values] = name
                    continue
                owners[self._naming.fold(name)] = name, text
                added.append(StoredRoute(name, text, wanted[values]))
                if not database.read_only:
                    self.stored.add(place, added[-1])
            for route in filter(None, map(self.known.get, wanted)):
                if route.is_provisional:
                    added.append(route.stored._replace(options=wanted[route.values]))
                    if not database.read_only:
                        self.stored.set_options(route.name, wanted[route.values])
        self._learn(added)
        return foreign

    def writer(self, route: Route) -> SinkWriter:
        """Opened, but perhaps not bound yet."""
        if route.writer is None:
            sink, of_format = self._destinations.sink(route.name, route.values, route.stored.options)
            of_format[ROUTE_DEFAULTS] = route.stored.options
            route.writer = self._opener(sink, IngestRoute.of(self._ingest, route.name), of_format)
            if sink.schema_store:
                sink.schema_store.options.route = route.name
            self._sinks.append(sink)
        return route.writer

    def ready(self, route: Route) -> SinkWriter:
        """Bound to its destination, which a pipeline that was killed may have left undone."""
        writer = self.writer(route)
        if not (route.is_ready or route.is_provisional):
            if route.stored.destination != writer.sink.label:
                self._check(route)
                if not self._database.read_only:
                    self._attach(route)
            route.is_ready = True
        return writer

    def check(self) -> None:
        for route in (routes := self.load()):
            if not route.is_provisional:
                self._check(route)
        # Not for tables with a placeholder: a user who may create none can have made them all beforehand.
        if not routes and not (self._naming.is_table and self._destinations.template.placeholders):
            name = IngestRoute.of(self._ingest, "")
            with closing(self._opener(copy.copy(self._destinations.example), name, {})) as writer:
                writer.check()

    def attach(self) -> None:
        with self._database.transaction():
            self.stored.forget_published()
        for route in self.load():
            if not route.is_provisional:
                self._check_label(route)
                self._attach(route)

    def follow(self, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        """Whether the folder that holds all routes was moved, or the only route has another name."""
        then, now = own.identity.get("destination", ""), f"/{self._destinations.template.text}{ROUTED}"
        if not self._destinations.template.placeholders:
            return [route.values for route in self.load()] == [()] and self._follows(
                self.known[()], own, known
            )
        if self._destinations.table or not then.endswith(now):
            return False
        return all(self._follows(route, own, known) for route in self.load())

    def open_sinks(self) -> list[Sink]:
        """From any thread."""
        return list(self._sinks)

    def close(self) -> None:
        self.known, sinks, self._sinks = {}, self._sinks, []
        for sink in sinks:
            sink.close()

    def _has_table(self) -> bool:
        return stored_version(self._database) == VERSION

    def _learn(self, routes: Iterable[StoredRoute]) -> None:
        for stored in routes:
            values = load_values(stored.values)
            route = self.known.setdefault(values, Route(stored, values))
            if route.stored.options != stored.options:
                route.writer = None
            route.stored = stored

    def _free_name(self, values: Values, owners: Mapping[str, object]) -> str:
        for name in self._naming.candidates(values):
            if self._naming.fold(name) not in owners:
                return name
        raise HeadraceError(f"every name for the route {dump_values(values)} is taken. Use another template.")

    def _check(self, route: Route) -> None:
        self._check_label(route)
        (writer := self.writer(route)).check()
        if route.stored.destination is None and not self._destinations.settings["allow_repeat"]:
            refuse_repeats(self._metastore, self._ingest, writer.sink)

    def _check_label(self, route: Route) -> None:
        then, now = route.stored.destination, self.writer(route).sink.label
        if then not in (None, now):
            known = self._metastore.writers()
            if not self._follows(route, self._own(known), known):
                raise ConfigError(
                    f"the route {route.name!r} of {self._ingest!r} stores into {then}, not {now}. Give it "
                    "the options that it had, or start an ingest of another name into other tables."
                )

    def _follows(self, route: Route, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        sink = self.writer(route).sink
        if route.stored.destination in (None, sink.label):
            return True
        its = _as_route(own, route.stored.destination or "")
        return sink.follows(its, [its if each == own else each for each in known])

    def _attach(self, route: Route) -> None:
        sink = self.writer(route).sink
        then = route.stored.destination or sink.label
        sink.create()
        sink.attach(_as_route(self._own(self._metastore.writers()), then))
        if route.stored.destination != sink.label:
            with self._database.transaction():
                if then != sink.label and isinstance(sink, StagedSink):
                    rename_destination(self._database, then, sink.label)
                self.stored.relabel(route.name, self._destinations.place, sink.label)
            route.stored = route.stored._replace(destination=sink.label)

    def _own(self, known: Sequence[StoredIngest]) -> StoredIngest:
        if (own := next((each for each in known if each.ingest == self._ingest), None)) is None:
            raise CheckpointGone.of(self._ingest)
        return own


def _as_route(own: StoredIngest, label: str) -> StoredIngest:
    """The ingest as the route's sink would know it, if that were its only one."""
    return replace(own, identity={**own.identity, "destination": label})
