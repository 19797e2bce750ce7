"""Turns a batch into the chunks of each route, and accounts for the records that have none."""

import shlex
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from headrace.contracts import Changes, Chunk, Reject
from headrace.formats.routing import PROVISIONAL
from headrace.schema.remedies import spell_route
from headrace_checkpoint import Busy, Checkpoint

from .routes import Route
from .sink import RoutedSink
from .splitter import Place, RouteDecoder, Split, Splitter
from .template import Values, dump_values


@dataclass(slots=True, kw_only=True)
class Dispatched:
    """`chunks` is in the order of the routes' names, which is the same in every pipeline.

    `rest` has what became of the records without a route, and the tombstones that go to every keyed one.
    `spread` are the records whose rows go to several routes, and `sent_to` counts those of such tombstones.
    """

    chunks: dict[Route, list[Chunk]]
    rest: Changes
    spread: set[Place]
    sent_to: dict[Place, int]


class Dispatcher:
    def __init__(self, splitter: Splitter, sink: RoutedSink) -> None:
        self._splitter, self._routes = splitter, sink.routes
        self._max_tables: int = sink.destinations.settings["max_tables"]
        self._replay_command = sink.replay_command

    def dispatch(
        self, chunks: Sequence[Chunk], checkpoint: Checkpoint, refused: Mapping[Place, str]
    ) -> Dispatched:
        """It adds the routes that are new. The records in `refused` go to none."""
        split, routes = self._splitter.split(chunks, checkpoint), self._routes
        starts = [0, *accumulate(map(len, chunks))]
        self._claim(chunks, starts, split)
        sent_to = self._send_tombstones(chunks, starts, split) if split.tombstones else {}
        if refused:
            places = ((chunk.partition, position) for chunk in chunks for position in chunk.positions)
            split.causes |= {number: refused[at] for number, at in enumerate(places) if at in refused}
        found = {}
        for route in sorted(filter(None, map(routes.known.get, split.indexes)), key=lambda each: each.name):
            its = []
            for number, indexes in sorted(split.indexes[route.values].items()):
                if split.causes:
                    indexes = [index for index in indexes if starts[number] + index not in split.causes]
                if indexes:
                    chunk = chunks[number]
                    its.append(chunk if len(indexes) == len(chunk) else chunk.select(indexes))
            if its:
                found[route] = its
                if isinstance(decoder := routes.ready(route).decoder, RouteDecoder):
                    decoder.shares = self._splitter.shares.get(route.values, {})
        rest = Changes(causes=split.causes, skipped=split.skipped, tombstones=set(split.tombstones))
        return Dispatched(chunks=found, rest=rest, spread=split.spread, sent_to=sent_to)

    def _claim(self, chunks: Sequence[Chunk], starts: Sequence[int], split: Split) -> None:
        routes = self._routes
        if not self._unsettled(split):
            return
        routes.load()
        new = self._unsettled(split)
        foreign: Mapping[Values, str] = {}
        if new and (routes.has_room() or not routes.known.keys().isdisjoint(new)):
            found = {values: self._defaults(chunks, starts, split, values) for values in new}
            foreign = routes.claim(
                {values: options for values, options in found.items() if options is not None}
            )
        for values in new:
            if values not in routes.known:
                cause = self._cause(values, foreign.get(values))
            elif not (cause := self._objection(routes.known[values])):
                continue
            for number, index in _each(split.indexes[values]):
                split.causes.setdefault(starts[number] + index, cause)

    def _unsettled(self, split: Split) -> list[Values]:
        known = self._routes.known
        return [values for values in split.indexes if values not in known or known[values].is_provisional]

    def _objection(self, route: Route) -> str:
        """Provisional options do only until there is a table."""
        try:
            if route.is_provisional and (store := self._routes.writer(route).sink.schema_store):
                store.forget()
                store.schema()
        except Busy as error:
            self._routes.load()
            if route.is_provisional:
                return f"{error}. Replay it once a row has come, or give the route a key."
        return ""

    def _cause(self, values: Values, foreign: str | None) -> str:
        if foreign is not None:
            return (
                f"it names the table {foreign!r}, which is not this ingest's. If that is meant, "
                f"run: {self._replay_command} {shlex.quote(f'--routes={spell_route(foreign, {})}')}"
            )
        return (
            f"it needs a new table for {dump_values(values)[1:-1][:200]}, and max_tables is "
            f"{self._max_tables:,}. To store it, raise that and run: {self._replay_command} "
            f"--max-tables {2 * max(self._max_tables, len(self._routes.known))}"
        )

    def _defaults(
        self, chunks: Sequence[Chunk], starts: Sequence[int], split: Split, values: Values
    ) -> Mapping[str, Any] | None:
        """None if the format refuses all records of the route."""
        if (router := self._splitter.router) is None:
            return {}
        options = None
        for number, index in _each(split.indexes[values]):
            try:
                if PROVISIONAL not in (options := router.route_options(chunks[number], index)):
                    break
            except Reject as reject:
                split.causes[starts[number] + index] = str(reject)
        return options

    def _send_tombstones(
        self, chunks: Sequence[Chunk], starts: Sequence[int], split: Split
    ) -> dict[Place, int]:
        """Each goes to every route that may hold its key. Another pipeline may have added that route."""
        takers = [route for route in self._routes.load() if self._takes_tombstones(route)]
        sent_to, added = {}, dict[tuple[Values, int], list[int]]()
        for record, known in split.tombstones.items():
            index = record - starts[number := bisect_right(starts, record) - 1]
            its = [r for r in takers if all(a in (None, b) for a, b in zip(known, r.values, strict=True))]
            for route in its:
                added.setdefault((route.values, number), []).append(index)
            if its:
                sent_to[chunks[number].partition, chunks[number].positions[index]] = len(its)
            else:
                split.skipped.append(record)
        for (values, number), indexes in added.items():
            split.indexes[values][number] = sorted([*split.indexes[values].get(number, ()), *indexes])
        return sent_to

    def _takes_tombstones(self, route: Route) -> bool:
        sink = self._routes.writer(route).sink
        return bool(sink.key) or sink.schema_store is None


def _each(indexes: Mapping[int, Sequence[int]]) -> Iterator[tuple[int, int]]:
    return ((number, index) for number, some in indexes.items() for index in some)
