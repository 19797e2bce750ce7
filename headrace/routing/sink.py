"""The sink that stands for all routes of an ingest, wherever the core speaks of its destination."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.contracts import Sink, StagedSink, Url
from headrace_checkpoint import HeadraceError, StoredIngest
from headrace_checkpoint.metastore.routes import ROUTED

from .destinations import Destinations, Routing, table_template, url_with
from .routes import Routes
from .template import Template, has_placeholder


class RoutedSink(Sink):
    """`example` is a sink like those of its routes. A pipeline's copy has `routes`."""

    routes: Routes
    replay_command: str

    def __init__(self, destinations: Destinations) -> None:
        self.destinations, self.example = destinations, destinations.example
        self.url, self.settings, self.key = destinations.url, self.example.settings, self.example.key

    @property
    def label(self) -> str:
        return self.destinations.label + ROUTED

    @property
    def may_have_keys(self) -> bool:
        routes = self.destinations.settings.get("routes") or {}
        return self.destinations.has_format_defaults or any("key" in given for given in routes.values())

    def configure(self, topics: Sequence[str], metastore: str | None) -> str:
        url = self.destinations.configure(topics, metastore)
        self.default_name = self.destinations.default_name
        return url

    def local_part(self) -> str | None:
        return self.example.local_part()

    def create(self) -> None:
        if home := self.destinations.home:
            home.create()

    def check(self) -> None:
        self.routes.check()

    def attach(self, ingest: StoredIngest) -> None:
        self.routes.attach()

    def follows(self, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        return self.routes.follow(own, known)

    def overdue(self) -> HeadraceError | None:
        return next(filter(None, (sink.overdue() for sink in self.routes.open_sinks())), None)

    def interrupt(self) -> None:
        for sink in self.routes.open_sinks():
            sink.interrupt()

    def close(self) -> None:
        self.routes.close()


def sink_for(kind: type[Sink], url: Url, options: Mapping[str, Any], routing: Routing | None) -> Sink:
    """A routed sink if there is a placeholder or the format routes, and otherwise an ordinary one."""
    routing = routing or Routing({})
    table = table_template(kind, url, options, routing.of_format)
    has_folder = issubclass(kind, StagedSink)
    if has_placeholder(table) or (has_folder and has_placeholder(url.path)):
        return RoutedSink(Destinations(kind, url, options, routing))
    if routing.of_format and (table or (has_folder and url.path)):
        return RoutedSink(Destinations(kind, url, options, routing))
    if table and "{{" in table:
        options = {**options, "table": Template(table).fill([])}
        url = url_with(url, None, without={"table": None})
    if has_folder and "{{" in url.path:
        url = url_with(url, Template(url.path).fill([]), without={})
    return kind(url, options)
