"""Which ingests a command is about: METASTORE or --config, and perhaps --name."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import closing

from headrace.cli.config.options import NAME
from headrace.cli.config.settings import Config, Settings, enter_config, load
from headrace_checkpoint import ConfigError, HeadraceError, Metastore


def add_selection(parser: argparse.ArgumentParser, *, name: str = "Only this ingest.") -> None:
    parser.add_argument(
        "metastore", nargs="?", metavar="METASTORE", help="the database's URL, or a Parquet folder's"
    )
    parser.add_argument("--metastore-file", metavar="FILE", help="A file that holds METASTORE.")
    parser.add_argument("--config", metavar="FILE", help="The ingests of this file, instead of METASTORE.")
    parser.add_argument("--name", help=name)
    parser.add_argument("--json", action="store_true", help="Print one JSON object a line.")


def select(arguments: argparse.Namespace) -> Config:
    return load(arguments, enter_config(arguments, unless="metastore"))


def select_one(arguments: argparse.Namespace) -> Settings:
    config = select(arguments)
    if len(config.ingests) > 1:
        names = ", ".join(repr(settings.name) for settings in config.ingests)
        raise ConfigError(f"{config.path} has several ingests. Choose one with --name: {names}.")
    return config.ingests[0]


def each_ingest(
    config: Config, *, also: Callable[[Metastore], list[str]] = lambda _: []
) -> Iterator[tuple[str, Metastore]]:
    """Each by name, with a metastore that can only be read. `also` gives names without a checkpoint."""
    return ((name, metastore) for name, metastore, _ in each_with_settings(config, also=also))


def each_with_settings(
    config: Config, *, also: Callable[[Metastore], list[str]] = lambda _: []
) -> Iterator[tuple[str, Metastore, Settings]]:
    """An ingest that cannot be found hides no other: its error is raised after them."""
    errors: list[HeadraceError] = []
    for settings in config.ingests:
        try:
            with closing(Metastore(settings.metastore_url(), read_only=True)) as metastore:
                for name in names_in(metastore, settings.name or settings.read(NAME), also):
                    yield name, metastore, settings
        except HeadraceError as error:
            errors.append(error)
    if len(errors) > 1:
        raise HeadraceError("\n".join(dict.fromkeys(map(str, errors))))
    if errors:
        raise errors[0]


def names_in(metastore: Metastore, name: str | None, also: Callable[[Metastore], list[str]]) -> list[str]:
    if not metastore.is_installed():
        raise ConfigError(f"{metastore.database.label} holds no ingest. Check the URL.")
    known = sorted({*metastore.ingests(), *also(metastore)})
    if name is not None and name not in known:
        metastore.require(name)
    return known if name is None else [name]
