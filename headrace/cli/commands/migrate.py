"""`headrace migrate`."""

import argparse
from contextlib import closing
from typing import Any

from headrace.cli.output import emit
from headrace_checkpoint import ConfigError, Metastore
from headrace_checkpoint.metastore.layout import VERSION

from .selection import add_selection, select


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "migrate",
        description="Bring a metastore to this version's format. A start does so too; this is for a runner "
        "whose role may not alter tables.",
    )
    add_selection(parser)
    parser.set_defaults(command=_migrate)


def _migrate(arguments: argparse.Namespace) -> int:
    for url in dict.fromkeys(settings.metastore_url() for settings in select(arguments).ingests):
        with closing(Metastore(url)) as metastore:
            label = metastore.database.label
            if not metastore.is_installed():
                raise ConfigError(f"{label} holds no ingest. Check the URL.")
            metastore.install()
        emit({"metastore": label, "format": VERSION}, [f"{label}: format {VERSION}"], as_json=arguments.json)
    return 0
