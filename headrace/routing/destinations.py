"""Makes the ordinary sink of any route, by filling in the template. It does no I/O."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from headrace.contracts import Option, Reject, Sink, TransactionalSink, Url
from headrace.contracts.database_urls import absolute_database_url
from headrace.contracts.options import function, read_options, suggest
from headrace.contracts.sink import COMMIT_INTERVAL
from headrace.formats import FORMAT_OPTIONS
from headrace.formats.routing import FormatRouting
from headrace_checkpoint import ConfigError

from .names import plain
from .template import Template, Values, has_placeholder

_OF_THE_FORMAT = (*FORMAT_OPTIONS, Option("transform", "", function))
# Stands in for the name of a route, in the sink that describes them all.
_ANY = "any0route0"


class Routing(NamedTuple):
    """The ingest's settings, its source's `key_word`, and what its format says."""

    settings: Mapping[str, Any]
    key_word: str = "key"
    of_format: FormatRouting | None = None


class Destinations:
    """The template is in the option `table`, or else in the URL's path.

    There it begins after `root`, the last folder that all routes share.
    """

    def __init__(self, kind: type[Sink], url: Url, options: Mapping[str, Any], routing: Routing) -> None:
        self._kind, self.url, self._options = kind, url, options
        self.settings = routing.settings
        self.has_format_defaults = routing.of_format is not None
        self.table = table_template(kind, url, options, routing.of_format)
        if has_placeholder(url.path) and not issubclass(kind, TransactionalSink):
            if has_placeholder(url.query.get("table", options.get("table"))):
                raise ConfigError("the sink has placeholders in its path and in table. Keep them in one.")
            self.table = None
        cut = url.path.rstrip("/").partition("{")[0].rfind("/") + 1
        self._root, text = ("", self.table) if self.table else (url.path[:cut], url.path[cut:].rstrip("/"))
        of_format = routing.of_format.placeholders if routing.of_format else ()
        self.template = Template(text, key_word=routing.key_word, of_format=of_format)
        # In a catalog a name needs its namespace.
        is_qualified = not self.table and "." in "".join(self.template.literals)
        self._stand_in = f"{_ANY}.{_ANY}" if is_qualified else _ANY
        self._example_name = self._stand_in if self.template.placeholders else self.template.fill([])
        self.example = self._make(self._example_name, {})
        if not self.table and not url.authority and self.example.local_part():
            # Routes are made later, in processes that may have another working directory.
            self._root = f"{Path(self._root).expanduser().resolve()}/"
            self.url = replace(url, path=self._root + text)
        # The sink whose folder holds the metastore, if one does.
        self.home: Sink | None = None
        self._metastore = ""
        self._topics: Sequence[str] = ()

    def configure(self, topics: Sequence[str], metastore: str | None) -> str:
        self._topics = topics
        if not (self.table or self.url.authority) and self.example.local_part():
            home = self._make("." if self.template.placeholders else self._example_name, {})
            inside = self._inside(home)
            if inside and (metastore is None or absolute_database_url(metastore) == inside):
                self.home, metastore = home, inside
        self._metastore = self.example.configure(topics, metastore)
        for route, given in self._routes().items():
            read_options(self.settable(), given, of=f"the route {route!r}")
            self._make(self._example_name, self._of_sink(given))
        if self.template.reads_fields and self.settings.get("transform") and any(self.format_options()):
            raise ConfigError(
                "a transform has decoded a record by the time that its fields choose a route, so routes can "
                "set only the sink's options. Do the rest in the transform."
            )
        self._refuse_idle_entries()
        return self._metastore

    @property
    def label(self) -> str:
        return self.example.label.replace(self._stand_in, self.template.text)

    @property
    def place(self) -> str:
        """Equal for two ingests that give their routes' names to the same tables or folders."""
        return self.table if self.table and isinstance(self.example, TransactionalSink) else self.label

    @property
    def default_name(self) -> str | None:
        name = (
            (self.example.default_name or "").replace(self._stand_in, _ANY).replace(_ANY, self.template.text)
        )
        if self.table or not self.template.placeholders:
            return name or None
        return f"{Path(self._root).name}/{name}".lstrip("/")

    def settable(self) -> list[Option]:
        """The options that a route can have for itself. All publish together, so not how often."""
        of_sink = [
            each for each in self._kind.all_options() if each.name not in ("table", COMMIT_INTERVAL.name)
        ]
        return [*of_sink, *_OF_THE_FORMAT]

    def format_options(self) -> list[dict[str, Any]]:
        """Those of each entry of `routes`."""
        return [_of_the_format(given) for given in self._routes().values()]

    def sink(self, name: str, values: Values, defaults: Mapping[str, Any]) -> tuple[Sink, dict[str, Any]]:
        """The route's sink, and the options of its format that differ from the ingest's."""
        name = name if self.template.placeholders else self._example_name  # It may have been renamed.
        given = self._given(name, values)
        known = {option.name for option in self._kind.all_options()} - {*self._options, *self.url.query}
        sink = self._make(
            name, {n: value for n, value in defaults.items() if n in known} | self._of_sink(given)
        )
        sink.configure(self._topics, self._metastore)
        return sink, _of_the_format(given)

    def lists(self, name: str, values: Values) -> bool:
        """Whether `routes` has an entry for this very route."""
        return any("*" not in route for route in self._entries(name, values))

    def _routes(self) -> Mapping[str, Mapping[str, Any]]:
        return self.settings.get("routes") or {}

    def _given(self, name: str, values: Values) -> dict[str, Any]:
        """An entry without * wins over one with it."""
        entries = sorted(self._entries(name, values), key=lambda route: ("*" not in route, route == name))
        return {option: value for route in entries for option, value in self._routes()[route].items()}

    def _entries(self, name: str, values: Values) -> list[str]:
        """Those of `routes` that are for this route's values or its name."""
        texts = self.template.texts(values)
        spellings = {".".join(texts), ".".join([self.template.qualifier(values), *texts]), name}
        spellings.update(self.template.source_names(values))
        patterns = {
            route: re.compile(".*".join(map(re.escape, route.split("*"))), re.DOTALL)
            for route in self._routes()
        }
        return [route for route, pattern in patterns.items() if any(map(pattern.fullmatch, spellings))]

    def _refuse_idle_entries(self) -> None:
        """Where the topics tell all routes. A mistyped name would leave a route without its `drop`."""
        parts, names, used = self.template.parts, [], set[str]()
        if any(part.source != "topic" for part in parts) or any("*" in topic for topic in self._topics):
            return
        for topic in self._topics:
            with suppress(Reject):
                values = tuple(part.value_of(topic) for part in parts)
                names.append(self.template.fill([plain(text) for text in self.template.texts(values)]))
                used |= {*self._entries(names[-1], values)}
        for route in self._routes():
            if route not in used and "*" not in route and re.sub("_[0-9a-f]{8}$", "", route) == route:
                raise ConfigError(f"routes names {route!r}, which no topic leads to. {suggest(route, names)}")

    def _of_sink(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            option.name: given[option.name] for option in self._kind.all_options() if option.name in given
        }

    def _make(self, name: str, own: Mapping[str, Any]) -> Sink:
        own = {**own, "table": name} if self.table else own
        url = url_with(self.url, None if self.table else self._root + name, without=own)
        return self._kind(url, {**self._options, **own})

    def _inside(self, home: Sink) -> str | None:
        try:
            return absolute_database_url(home.configure(self._topics, None))
        except ConfigError:  # It keeps none in its folder.
            return None


def table_template(
    kind: type[Sink], url: Url, options: Mapping[str, Any], of_format: FormatRouting | None
) -> str | None:
    if not any(option.name == "table" for option in kind.all_options()):
        return None
    table = url.query.get("table", options.get("table"))
    if table is None:
        return of_format.default_table if of_format else None
    return str(Option("table", "", Option.text).read(table))


def url_with(url: Url, path: str | None, *, without: Mapping[str, Any]) -> Url:
    """With any other path, and without these options in its query. The rest stays as it was written."""
    base, _, query = url.text.partition("?")
    if path is not None:
        base = f"{url.scheme}://{base.partition('://')[2].partition('/')[0]}/{quote(path)}"
    kept = [pair for pair in query.split("&") if pair and unquote(pair.partition("=")[0]) not in without]
    return Url.parse(f"{base}?{'&'.join(kept)}" if kept else base)


def _of_the_format(given: Mapping[str, Any]) -> dict[str, Any]:
    return {option.name: option.read(given[option.name]) for option in _OF_THE_FORMAT if option.name in given}
