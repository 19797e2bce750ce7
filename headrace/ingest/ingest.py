"""An ingest: one named job, checked as far as it can be without touching the network."""

import os
from collections.abc import Callable
from typing import Any, Unpack

from headrace.contracts import Sink, Source
from headrace.sinks.handler import Handler

from .keywords import MetastoreGiven, Options
from .plan import Plan


class Ingest:
    """A source, a format and a sink, under a name that keys their checkpoint.

    `source` is a URL or a `Source`, and `sink` a URL, a `Sink`, a handler or its name as module:function.
    Further options are those of the
    ingest, the format, the sink and the connector. `source_options` and `sink_options` are for one end alone,
    as where both have a password. One that a URL's query gives too is taken from there. Raises `ConfigError`
    at once for a wrong one, and connects to nothing.
    """

    def __init__(
        self,
        source: str | Source,
        sink: str | Sink | Handler,
        *,
        name: str | None = None,
        metastore: MetastoreGiven | None = None,
        pipelines: int | tuple[int, int] | str = 1,
        format: str = "json",
        transform: Callable[..., Any] | str | None = None,
        until_caught_up: bool = False,
        **options: Unpack[Options],
    ) -> None:
        given: dict[str, Any] = {
            **options,
            "name": name,
            "metastore": metastore,
            "pipelines": pipelines,
            "format": format,
            "transform": transform,
            "until_caught_up": until_caught_up,
        }
        # The grace period belongs to the deployment, so it reaches programs that embed Headrace too.
        given.setdefault("drain_timeout", os.environ.get("HEADRACE_DRAIN_TIMEOUT") or None)
        self._plan = Plan(source, sink, {key: value for key, value in given.items() if value is not None})

    @property
    def name(self) -> str:
        return self._plan.name

    def __repr__(self) -> str:
        return f"<Ingest {self.name!r}: {self._plan.url} to {self._plan.sink.label}>"


def plan_of(ingest: Ingest) -> Plan:
    return ingest._plan
