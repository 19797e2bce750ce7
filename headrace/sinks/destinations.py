"""From what the user gave as a sink to where its rows and its checkpoint go."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from headrace.contracts import Url
from headrace.contracts.options import read_options, suggest
from headrace.formats import Decoder
from headrace_checkpoint import ConfigError, Metastore, UnknownOption, open_database

from .base import Sink
from .handler import Handler, HandlerSink
from .tables import TABLE_OPTIONS, TableSink

SINK_OPTIONS = TABLE_OPTIONS
_DATABASES = ("sqlite", "postgresql", "postgres")


class Destination(ABC):
    """A sink before it is opened. `label` is part of the ingest's identity, so it holds no address."""

    label: str
    default_name: str | None
    metastore_url: str
    # Whether a record replaces an earlier one with its key.
    keyed = False

    @abstractmethod
    def sink(self, metastore: Metastore, ingest: str, decoder: Decoder) -> Sink: ...


def choose_destination(
    sink: str | Handler, options: Mapping[str, Any], *, metastore: str | None, topics: Sequence[str]
) -> Destination:
    if callable(sink):
        return _ToHandler(sink, options, metastore)
    url = Url.parse(sink)
    if url.scheme in _DATABASES:
        return _ToTable(sink.strip(), options, metastore, topics)
    raise ConfigError(f"there is no {url.scheme}:// sink. {suggest(url.scheme, _DATABASES[:2])}")


class _ToHandler(Destination):
    label = "a handler"
    default_name = None

    def __init__(self, handler: Handler, options: Mapping[str, Any], metastore: str | None) -> None:
        if options:
            raise ConfigError(f"{', '.join(options)}: not for a handler, which writes its own rows")
        if metastore is None:
            raise ConfigError("a handler needs metastore=, the URL of the database that it writes to")
        self.metastore_url = _anchored(metastore)
        self._handler = handler

    def sink(self, metastore: Metastore, ingest: str, decoder: Decoder) -> Sink:
        return HandlerSink(self._handler, metastore.database, decoder)


class _ToTable(Destination):
    def __init__(
        self, sink: str, options: Mapping[str, Any], metastore: str | None, topics: Sequence[str]
    ) -> None:
        ours = {option.name for option in TABLE_OPTIONS}
        query = Url.parse(sink).query
        self._settings = read_options(
            TABLE_OPTIONS, {**options, **{key: query[key] for key in ours & query.keys()}}, of="a table"
        )
        if self._settings["table"] is None:
            if len(topics) > 1:
                raise ConfigError("with several topics the sink must name its table: add ?table=NAME")
            self._settings["table"] = topics[0]
        self.default_name = self._settings["table"]
        # Without its key, a run or a replay would write past the versions that protect newer rows.
        key = self._settings["key"]
        self.keyed = key is not None
        self.label = f"table {self.default_name}" + (f" keyed by {key}" if key else "")
        # What is left of the query is the driver's.
        base, _, pairs = sink.partition("?")
        rest = "&".join(pair for pair in pairs.split("&") if pair and pair.partition("=")[0] not in ours)
        self.metastore_url = _anchored(f"{base}?{rest}" if rest else base, beside=sorted(ours))
        if metastore is not None and _anchored(metastore) != self.metastore_url:
            raise ConfigError(
                "a table's metastore is the table's own database, since rows and checkpoint commit "
                "together. Leave the metastore option out."
            )

    def sink(self, metastore: Metastore, ingest: str, decoder: Decoder) -> Sink:
        return TableSink(metastore, ingest, self._settings, decoder)


def _anchored(url: str, *, beside: Sequence[str] = ()) -> str:
    """Check a database URL, and make it independent of the working directory."""
    try:
        database = open_database(url)
    except UnknownOption as error:
        known = [*beside, *error.known]
        raise ConfigError(f"{error}. {suggest(error.name, known) if known else ''}".strip()) from None
    path: Path | None = getattr(database, "path", None)
    return url if path is None else f"sqlite:///{quote(str(path))}"
