"""Where an option's value comes from: a flag, else the environment, else the config file.

A value is looked up only when a command needs it, so `status` works without the broker's password.
"""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from headrace.contracts import Option, Source, Url, UserCodeError
from headrace.contracts.database_urls import absolute_database_url
from headrace.contracts.options import suggest
from headrace.ingest import Ingest, plan_of
from headrace.ingest.plan import configure_sink, names_a_handler
from headrace.ingest.plugins import CONNECTORS, SINKS, installed_schemes, sink_class, source_class
from headrace.integrations.layers import plain_url
from headrace.sinks.handler import ONLY_FOR_A_HANDLER
from headrace_checkpoint import ConfigError

from .file import BACKSLASH_ADVICE, expand, read_secret, read_toml
from .options import COMMON_OPTIONS, METASTORE, NAME, RUNNER_OPTIONS, SINK, SINK_OPTIONS, SOURCE

_PREFIX = "HEADRACE_"
_OF_ANY_INGEST = (SOURCE, SINK, *(option for option in COMMON_OPTIONS if option is not NAME))
_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^\s]*@")


@dataclass(frozen=True, slots=True)
class _Layer:
    """`place` says, for an error, where a key was set."""

    values: Mapping[str, object]
    place: Callable[[str], str]
    is_file: bool = False


class Settings:
    """Those of one ingest, or of the runner. `name` and `path` are set for an ingest of a config file."""

    def __init__(
        self, layers: Sequence[_Layer], *, name: str | None = None, path: Path | None = None
    ) -> None:
        self._layers = layers
        self.name = name
        self.path = path

    def given(self, options: Iterable[Option]) -> dict[str, Any]:
        """Those that are set, checked but still as they were written."""
        found = {option.name: self._find(option) for option in options}
        return {name: value for name, value in found.items() if value is not None}

    def read(self, option: Option) -> Any:
        return option.read(self._find(option))

    def metastore_url(self) -> str:
        metastore = self.read(METASTORE)
        if self.path is None:
            if metastore is None:
                raise ConfigError("give METASTORE, such as sqlite:///shop.db, or --config FILE")
            return _metastore_of(plain_url(metastore), None)
        sink = self._require(SINK)
        with self._naming_the_ingest():
            return _metastore_of(sink, metastore)

    def connector(self) -> type[Source]:
        url = self._require(SOURCE)
        with self._naming_the_ingest(", key source"):
            connector = source_class(Url.parse(url).scheme)
        if self.path is not None:
            known = _keys([*_OF_ANY_INGEST, *connector.all_options()])
            if not self._layers[-2].values.keys() <= {*known}:
                _check_keys(self._layers[-2], known + _keys(self._of_sink(self._require(SINK))))
        return connector

    def source(self) -> Source:
        connector, url = self.connector(), Url.parse(self._require(SOURCE))
        options = self.given(connector.all_options())
        with self._naming_the_ingest():
            return connector(url, options)

    def arguments(self, *, sink: str | None = None) -> dict[str, Any]:
        """All that is set, as keywords of `Ingest`."""
        of_source, sink = self.connector().all_options(), sink or self._require(SINK)
        of_sink = self._of_sink(sink)
        options = [*of_sink, *_OF_ANY_INGEST, *of_source]
        if self.path is None:
            return self.given([*options, NAME]) | {"sink": sink}
        # What is set for all ingests is meant for those whose sink has such an option.
        foreign = {*SINK_OPTIONS, *(() if names_a_handler(sink) else ONLY_FOR_A_HANDLER)} - {*of_sink}
        own = self._layers[-2].values
        return self.given(o for o in options if o not in foreign or o.name in own) | {"name": self.name}

    def ingest(self, arguments: Mapping[str, Any] | None = None) -> Ingest:
        arguments = arguments or self.arguments()
        with self._naming_the_ingest():
            return Ingest(**arguments)

    def _of_sink(self, url: str) -> list[Option]:
        with self._naming_the_ingest():
            return [] if names_a_handler(url) else sink_class(Url.parse(url).scheme).all_options()

    def _require(self, option: Option) -> str:
        if (url := self.read(option)) is not None:
            return str(url)
        if self.path is None:
            raise ConfigError(f"the {option.name} is missing. Give its URL, or --config FILE; see --help.")
        _check_keys_of_any_connector(self._layers[-2], _keys(_OF_ANY_INGEST))  # It may only be mistyped.
        raise ConfigError(
            f"{self.path}, ingest {self.name!r}: the key {option.name} is missing. {option.help}"
        )

    def _find(self, option: Option) -> object:
        for layer in self._layers:
            if keys := [key for key in _keys([option]) if key in layer.values]:
                with _naming(layer.place(keys[-1])):
                    if len(keys) > 1:
                        raise ConfigError(f"{option.name} is set too. Keep one of the two.")
                    return _value(option, keys[0], layer)
        return None

    @contextmanager
    def _naming_the_ingest(self, more: str = "") -> Iterator[None]:
        with _naming(f"{self.path}, ingest {self.name!r}{more}" if self.path else ""):
            yield


@dataclass(frozen=True, slots=True)
class Config:
    runner: Settings
    ingests: Sequence[Settings]
    path: Path | None
    # The file for a remedy to name: none if a flag has moved the metastore, since the remedy lacks the flag.
    remedy_path: Path | None = None

    def to_ingests(self) -> list[Ingest]:
        ingests = [settings.ingest() for settings in self.ingests]
        for ingest in ingests:
            plan_of(ingest).config = self.remedy_path
        return ingests


def enter_config(arguments: argparse.Namespace, *, unless: str) -> Path | None:
    """The config file, if there is one, and go to its folder. `unless` is the argument that it replaces.

    So a relative path in it means the same to a service and to whoever is on call, wherever they are.
    """
    if getattr(arguments, unless) is not None:
        if arguments.config:
            raise ConfigError(f"give either {unless.upper()} or --config, not both")
        return None
    if not (given := arguments.config or os.environ.get(f"{_PREFIX}CONFIG")):
        return None
    if "://" in given:
        raise ConfigError("--config takes the path of a file, not a URL")
    # Not resolved: Kubernetes updates a file by pointing a link at another folder.
    path = Path(given).absolute()
    with suppress(OSError):  # Reading the file then says what is wrong.
        os.chdir(path.parent)
        sys.path.append(str(path.parent))
    return path


def load(arguments: argparse.Namespace, path: Path | None) -> Config:
    flags = {key: value for key, value in vars(arguments).items() if value is not None}
    if "source_file" in flags and "source" in flags and "sink" not in flags:
        flags["sink"] = flags.pop("source")  # The only URL on the command line.
    variables = {
        name.removeprefix(_PREFIX).lower(): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and name.isupper() and value
    }
    outer = [
        _Layer(flags, lambda key: f"--{key.replace('_', '-')}" if key.endswith("_file") else ""),
        _Layer(variables, lambda key: f"{_PREFIX}{key.upper()}"),
    ]
    if path is None:
        return Config(Settings(outer), [Settings(outer)], None)
    document = read_toml(path)
    sections = document.pop("ingests", None)
    top = _Layer(document, lambda key: f"{path}, key {key}", is_file=True)
    _check_keys_of_any_connector(top, ["ingests", *_keys([*_OF_ANY_INGEST, *RUNNER_OPTIONS])])
    if not (isinstance(sections, dict) and sections and all(isinstance(s, dict) for s in sections.values())):
        raise ConfigError(f"{path} needs a section [ingests.NAME] for each ingest, with its source and sink")
    only = Settings(outer).read(NAME)
    if only is not None and only not in sections:
        raise ConfigError(f"{path} has no ingest named {only!r}. {suggest(only, sections)}")
    ingests = [
        Settings([*outer, _section(path, name, values), top], name=name, path=path)
        for name, values in sections.items()
        if only in (None, name)
    ]
    is_moved = flags.keys() & {*_keys([SOURCE, SINK, METASTORE])}
    return Config(Settings([*outer, top]), ingests, path, None if is_moved else path)


def _section(path: Path, name: str, values: Mapping[str, object]) -> _Layer:
    return _Layer(values, lambda key: f"{path}, ingest {name!r}, key {key}", is_file=True)


def _keys(options: Iterable[Option]) -> list[str]:
    """A secret can also be given as the path of a file that holds it."""
    return [o.name + suffix for o in options for suffix in ("", "_file") if o.secret or not suffix]


def _value(option: Option, key: str, layer: _Layer) -> object:
    value = written = layer.values[key]
    if layer.is_file:
        _refuse_windows_path(key, written)
        value = expand(written)
    if key != option.name:
        value = read_secret(str(value))
    # Whatever came through a placeholder may be a secret, and so may the query of a URL.
    replace(option, secret=option.secret or value != written or "://" in str(value)).read(value)
    return value


def _refuse_windows_path(key: str, written: object) -> None:
    """In double quotes, C:\\temp\\new is valid TOML, and holds a tab and a line end."""
    if isinstance(written, str) and (key in ("source", "sink", "metastore") or key.endswith("_file")):
        path = written.rpartition("@")[2].partition("?")[0]
        if "\\" in path or not path.isprintable():
            raise ConfigError(f"its path has a backslash or a control character. {BACKSLASH_ADVICE}")


def _check_keys_of_any_connector(layer: _Layer, common: Iterable[str]) -> None:
    known = {*common}
    for group, plugin_class in ((CONNECTORS, source_class), (SINKS, sink_class)):
        for scheme in installed_schemes(group):
            if layer.values.keys() <= known:
                return
            with suppress(ConfigError):  # Its extra is not installed.
                known |= {*_keys(plugin_class(scheme).all_options())}
    _check_keys(layer, known)


def _check_keys(layer: _Layer, known: Iterable[str]) -> None:
    for key in sorted(layer.values.keys() - {*known}):
        value = layer.values[key]
        if key == NAME.name:
            advice = "An ingest is named by its section: [ingests.NAME]."
        elif key in _keys(RUNNER_OPTIONS):
            advice = "It is for the whole runner, so move it above the first section."
        elif isinstance(value, dict) and "sink" in value:
            advice = 'A section is [ingests.NAME], and a name with a dot goes in quotes: [ingests."a.b"].'
        else:
            advice = suggest(key, known)
        raise ConfigError(f"{layer.place(key)}: there is no such key here. {advice}")


def _metastore_of(sink: str, metastore: str | None) -> str:
    """A sink's URL stands for its metastore."""
    if not names_a_handler(sink):
        return configure_sink(sink, {}, plain_url(metastore))[1]
    if metastore is None:
        raise ConfigError("a handler needs metastore, the URL of the database that it writes to")
    return absolute_database_url(plain_url(metastore))  # Without importing the handler.


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, UserCodeError) as error:
        message = _PASSWORD.sub(r"\1***@", str(error))
        kind = ConfigError if isinstance(error, ConfigError) else UserCodeError
        raise kind(f"{place}: {message}" if place else message) from error.__cause__
