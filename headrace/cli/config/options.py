"""The options of the command itself, and all options in the groups that the help and the manual show."""

from headrace.cli.console import LOG_FORMAT, LOG_LEVEL
from headrace.contracts import Option, Url
from headrace.executors.choice import EXECUTOR, RAY_ADDRESS
from headrace.formats import FORMAT_OPTIONS
from headrace.ingest.options import INGEST_OPTIONS
from headrace.ingest.plan import names_a_handler
from headrace.ingest.scaling_options import SCALING_OPTIONS
from headrace.monitoring.endpoints import METRICS
from headrace.sinks.handler import HANDLER_OPTIONS
from headrace.sinks.lake.options import LAKE_OPTIONS
from headrace.sinks.parquet import ParquetSink
from headrace.sinks.sql import TableSink


def _url(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a URL, as text")
    Url.parse(value)
    return value


def _sink(value: object) -> str:
    return str(value) if names_a_handler(value) else _url(value)


SOURCE = Option("source", "The URL to read, such as kafka://localhost:9092/orders.", _url, secret=True)
SINK = Option(
    "sink",
    "The URL to write, such as sqlite:///shop.db?table=orders, or a handler as module:function.",
    _sink,
    secret=True,
)
NAME, METASTORE = (next(o for o in INGEST_OPTIONS if o.name == name) for name in ("name", "metastore"))

# Those that have flags. Another sink's options go in its URL, or in the config file.
SINK_OPTIONS = tuple(dict.fromkeys([*TableSink.all_options(), *ParquetSink.all_options(), *LAKE_OPTIONS]))
RUNNER_OPTIONS = (EXECUTOR, RAY_ADDRESS, LOG_LEVEL, LOG_FORMAT, METRICS)
OPTION_GROUPS = {
    "the ingest": INGEST_OPTIONS,
    "scaling": SCALING_OPTIONS,
    "the format": FORMAT_OPTIONS,
    "the sink": SINK_OPTIONS,
    "handlers and transforms": HANDLER_OPTIONS,
    "the runner": RUNNER_OPTIONS,
}
# What any ingest takes, whatever its connector.
COMMON_OPTIONS = tuple(o for group in OPTION_GROUPS.values() if group is not RUNNER_OPTIONS for o in group)
