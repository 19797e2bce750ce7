"""`headrace compact`."""

import argparse
from itertools import chain
from typing import Any

from headrace.admin.compact import compact_ingest, compact_url
from headrace.cli.config.flags import add_flags
from headrace.cli.config.options import METASTORE, SINK, SINK_OPTIONS
from headrace.cli.config.settings import enter_config, load
from headrace.cli.output import emit, many
from headrace.ingest import plan_of
from headrace_checkpoint import ConfigError

_OPTIONS = [option for option in SINK_OPTIONS if option.name in ("file_size", "retention", "keep_versions")]


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "compact",
        description="Merge the small files of a Delta Lake or Iceberg table, and delete the files that were "
        "replaced longer ago than the retention. No row changes, and ingests can run meanwhile.",
    )
    parser.add_argument("sink", nargs="?", metavar="SINK", help="the table's URL, as `headrace run` takes it")
    parser.add_argument(
        "--config", metavar="FILE", help="The tables of this file's ingests, instead of SINK."
    )
    parser.add_argument("--name", help="Only this ingest of the file.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object a line.")
    add_flags(parser, "the table", [METASTORE, *_OPTIONS])
    parser.set_defaults(command=_compact)


def _compact(arguments: argparse.Namespace) -> int:
    config = load(arguments, enter_config(arguments, unless="sink"))
    if config.path:
        runs = chain.from_iterable(compact_ingest(plan_of(ingest)) for ingest in config.to_ingests())
    elif url := (settings := config.runner).read(SINK):
        runs = chain(compact_url(url, settings.read(METASTORE), settings.given(_OPTIONS)))
    else:
        raise ConfigError("give SINK, such as delta:///lake/orders, or --config FILE")
    has_any = False
    for table, run in runs:
        fields = {"table": table, "merged": run.merged, "written": run.written, "deleted": run.deleted}
        line = f"{table}: merged {many(run.merged, 'file')} into {run.written:,}, and deleted {run.deleted:,}"
        emit(fields, [line], as_json=arguments.json)
        has_any = True
    if not has_any:
        raise ConfigError("none of these ingests has a Delta Lake or Iceberg table to compact")
    return 0
