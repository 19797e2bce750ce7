"""The options of the command itself, and all options in the groups that the help and the manual show."""

import re
from typing import NamedTuple

from headrace.contracts import Option, Url
from headrace.control.executors import EXECUTOR, RAY_ADDRESS
from headrace.formats import FORMAT_OPTIONS
from headrace.pipeline.scaling_settings import SCALING_OPTIONS
from headrace.pipeline.settings import INGEST_OPTIONS
from headrace.sinks.destinations import SINK_OPTIONS

from .console import LOG_FORMAT, LOG_LEVEL


class Address(NamedTuple):
    host: str
    port: int


def _address(value: object) -> Address:
    found = re.fullmatch(r"(?:(\[[0-9a-fA-F:.]+\]|[\w.-]*):)?([0-9]{1,5})", str(value).strip())
    if not found or int(found[2]) > 65535:
        raise ValueError("a port such as 9464, or HOST:PORT such as 0.0.0.0:9464")
    return Address((found[1] or "127.0.0.1").strip("[]"), int(found[2]))


def _url(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a URL, as text")
    Url.parse(value)
    return value


SOURCE = Option("source", "The URL to read, such as kafka://localhost:9092/orders.", _url, secret=True)
SINK = Option("sink", "The URL to write, such as sqlite:///shop.db?table=orders.", _url, secret=True)
METRICS = Option(
    "metrics", "Serve /metrics, /healthz and /readyz at HOST:PORT. A port alone is on loopback.", _address
)
NAME, METASTORE = (next(o for o in INGEST_OPTIONS if o.name == name) for name in ("name", "metastore"))

RUNNER_OPTIONS = (EXECUTOR, RAY_ADDRESS, LOG_LEVEL, LOG_FORMAT, METRICS)
OPTION_GROUPS = {
    "the ingest": INGEST_OPTIONS,
    "scaling": SCALING_OPTIONS,
    "the format": FORMAT_OPTIONS,
    "the sink": SINK_OPTIONS,
    "the runner": RUNNER_OPTIONS,
}
# What any ingest takes, whatever its connector.
COMMON_OPTIONS = tuple(o for group in OPTION_GROUPS.values() if group is not RUNNER_OPTIONS for o in group)
