"""From what the user gave as a sink to where its rows and its checkpoint go."""

import importlib.util
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from headrace.contracts import Option, Url
from headrace.contracts.options import read_options, suggest
from headrace.formats import Decoder
from headrace_checkpoint import ConfigError, Metastore, UnknownOption, open_database

from .base import Sink, refuse_placeholder
from .handler import Handler, HandlerSink
from .parquet import PARQUET_OPTIONS, ParquetSink
from .parquet.s3 import S3Store
from .parquet.stores import HIDDEN, LocalStore, Store
from .tables import TABLE_OPTIONS, TableSink
from .tables.binding import parse_table_label, table_label

SINK_OPTIONS = tuple(dict.fromkeys([*TABLE_OPTIONS, *PARQUET_OPTIONS]))
_DATABASES = ("sqlite", "postgresql", "postgres")
_FOLDERS = ("parquet", "s3")
_FILES = "Parquet files"


class Destination(ABC):
    """A sink before it is opened. `label` is part of the ingest's identity, so it holds no address."""

    label: str
    default_name: str | None
    metastore_url: str
    # Whether a record replaces an earlier one with its key.
    keyed = False
    # Whether `create` makes the place that the metastore is in.
    holds_metastore = False

    @abstractmethod
    def sink(self, metastore: Metastore, ingest: str, decoder: Decoder) -> Sink: ...

    def is_like(self, label: str) -> bool:
        """Whether a destination with that label could be this one, under another name."""
        return label == self.label

    def create(self) -> None:
        """Make the place that the metastore is to be in, if that is ours to make."""
        return

    def local_part(self) -> str | None:
        """Whatever of it only this machine can reach."""
        return "a SQLite database" if self.metastore_url.startswith("sqlite:") else None


def is_outside(label: str) -> bool:
    """Whether the destination with this label stays behind when its metastore is copied."""
    return label.startswith(f"{_FILES} in ")


def options_of_sink(scheme: str) -> Sequence[Option]:
    return PARQUET_OPTIONS if scheme in _FOLDERS else TABLE_OPTIONS


def choose_destination(
    sink: str | Handler, options: Mapping[str, Any], *, metastore: str | None, topics: Sequence[str]
) -> Destination:
    if callable(sink):
        return _ToHandler(sink, options, metastore)
    url = Url.parse(sink)
    if url.scheme in _DATABASES:
        return _ToTable(sink.strip(), options, metastore, topics)
    if url.scheme in _FOLDERS:
        return _ToFolder(url, options, metastore)
    raise ConfigError(f"there is no {url.scheme}:// sink. {suggest(url.scheme, _DATABASES[:2] + _FOLDERS)}")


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
        self.label = table_label(self._settings["table"], key)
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

    def is_like(self, label: str) -> bool:
        return (parsed := parse_table_label(label)) is not None and parsed[1] == self._settings["key"]


class _ToFolder(Destination):
    def __init__(self, url: Url, options: Mapping[str, Any], metastore: str | None) -> None:
        self._settings = read_options(PARQUET_OPTIONS, {**options, **url.query}, of="a Parquet sink")
        if importlib.util.find_spec("pyarrow") is None:
            raise ConfigError("Parquet needs pyarrow: pip install 'headrace[parquet]'")
        self._is_local = url.scheme != "s3"
        # Each sink opens its own, so that no client travels with the plan to another process.
        self._open_store = (self._local if self._is_local else self._on_s3)(url, metastore)

    def sink(self, metastore: Metastore, ingest: str, decoder: Decoder) -> Sink:
        return ParquetSink(self._open_store(), self.label, metastore, ingest, self._settings, decoder)

    def is_like(self, label: str) -> bool:
        return label.startswith(_FILES)

    def create(self) -> None:
        if self.holds_metastore:
            self._open_store().create()

    def local_part(self) -> str | None:
        return "a local folder" if self._is_local else super().local_part()

    def _local(self, url: Url, metastore: str | None) -> Callable[[], Store]:
        folder = Path(url.path).expanduser().resolve()
        if url.authority or not url.path or not folder.name:
            raise ConfigError("Parquet needs a folder: parquet:///relative/dir, or parquet:////absolute/dir")
        if not folder.exists():
            refuse_placeholder(url.path, "folder")
        inside = folder / HIDDEN / "metastore.db"
        self.default_name = folder.name
        self.metastore_url = _anchored(metastore or f"sqlite:///{quote(str(inside))}")
        given: Path | None = getattr(open_database(self.metastore_url), "path", None)
        self.holds_metastore = given is not None and given.resolve() == inside
        # A folder that carries its own metastore may be moved. Any other is known by its path.
        self.label = _FILES if self.holds_metastore else f"{_FILES} in {folder}"
        return partial(LocalStore, folder)

    def _on_s3(self, url: Url, metastore: str | None) -> Callable[[], Store]:
        parts = url.path.strip("/").split("/")
        if url.username or url.password:
            raise ConfigError("an s3:// URL takes no credentials: set AWS_ACCESS_KEY_ID and its like instead")
        if not re.fullmatch(r"[\w.-]+", url.authority) or {"", ".", ".."} & {*parts}:
            raise ConfigError("S3 needs a bucket and a folder in it: s3://bucket/dir")
        if metastore is None:
            raise ConfigError(
                "an s3:// sink needs a metastore for its checkpoint, such as "
                "postgresql://user@host/database. Every runner must use the same one."
            )
        self.default_name = parts[-1]
        self.metastore_url = _anchored(metastore)
        self.label = f"{_FILES} in s3://{url.authority}/{'/'.join(parts)}"
        return partial(S3Store, url.authority, "/".join(parts))


def _anchored(url: str, *, beside: Sequence[str] = ()) -> str:
    """Check a database URL, and make it independent of the working directory."""
    try:
        database = open_database(url)
    except UnknownOption as error:
        known = [*beside, *error.known]
        raise ConfigError(f"{error}. {suggest(error.name, known) if known else ''}".strip()) from None
    path: Path | None = getattr(database, "path", None)
    return url if path is None else f"sqlite:///{quote(str(path))}"
