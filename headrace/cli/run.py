"""`headrace run`."""

import argparse
import logging
from functools import partial
from typing import Any

from headrace.contracts import Url
from headrace.contracts.options import read_options
from headrace.control import Service
from headrace.control.executors import EXECUTOR
from headrace.control.foreground import serve
from headrace.formats import FORMAT_OPTIONS
from headrace.pipeline import Ingest
from headrace.pipeline.connectors import source_class
from headrace.pipeline.scaling_settings import SCALING_OPTIONS
from headrace.pipeline.settings import INGEST_OPTIONS
from headrace.sinks.destinations import SINK_OPTIONS

from .console import LOG_LEVEL, Console
from .flags import add_flags, given
from .progress import follow, summary

log = logging.getLogger("headrace")

_RUNNER_OPTIONS = (EXECUTOR, LOG_LEVEL)
OPTION_GROUPS = {
    "the ingest": INGEST_OPTIONS,
    "scaling": SCALING_OPTIONS,
    "the format": FORMAT_OPTIONS,
    "the sink": SINK_OPTIONS,
    "the runner": _RUNNER_OPTIONS,
}


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="move records from a source to a sink",
        usage="headrace run SOURCE SINK [flags]",
        description="Move records from SOURCE to SINK exactly once. SIGTERM or Ctrl-C drains; a second one "
        "exits at once. Every flag can also be set as HEADRACE_<FLAG>. A connector's options go in "
        "SOURCE's query.",
    )
    parser.add_argument("source", metavar="SOURCE", help="such as kafka://localhost:9092/orders")
    parser.add_argument("sink", metavar="SINK", help="such as 'sqlite:///shop.db?table=orders'")
    for title, options in OPTION_GROUPS.items():
        add_flags(parser, title, options)
    parser.set_defaults(command=_run)


def _run(arguments: argparse.Namespace) -> int:
    runner = read_options(_RUNNER_OPTIONS, given(_RUNNER_OPTIONS, arguments), of="the runner")
    connector = source_class(Url.parse(arguments.source).scheme)
    declared = (*INGEST_OPTIONS, *SCALING_OPTIONS, *FORMAT_OPTIONS, *SINK_OPTIONS, *connector.all_options())
    ingest = Ingest(arguments.source, arguments.sink, **given(declared, arguments))
    console = Console()
    # The only ingest's failure ends the command, which prints it last.
    console.addFilter(lambda record: not hasattr(record, "failure"))
    console.install(runner["log_level"], connector.client_loggers)
    service = Service([ingest], executor=runner["executor"])
    try:
        serve(service, partial(follow, service, console))
    finally:
        for status in service.status().values():
            log.info("%s", summary(status))
    return 0
