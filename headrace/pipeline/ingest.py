"""An ingest: one named job, checked as far as it can be without touching the network."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from headrace.contracts import Option, Source, Subscription, Url
from headrace.contracts.options import read_options
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.sinks.base import Sink
from headrace.sinks.destinations import SINK_OPTIONS, Destination, choose_destination
from headrace.sinks.handler import Handler
from headrace_checkpoint import Checkpoint, ConfigError, Metastore, client_name

from .batching import LARGEST_BATCH_BYTES
from .connectors import source_class
from .metastore_thread import MetastoreThread
from .scaling_settings import SCALING_OPTIONS, check_scaling
from .settings import INGEST_OPTIONS


class Ingest:
    """A source, a format and a sink, under a name that keys their checkpoint.

    `sink` is a URL or a handler. Further options are those of the ingest, the format, the sink and the
    connector; one that a URL's query gives too is taken from there. Raises `ConfigError` at once for a wrong
    one, and connects to nothing.
    """

    def __init__(
        self,
        source: str,
        sink: str | Handler,
        *,
        name: str | None = None,
        metastore: str | None = None,
        pipelines: int | tuple[int, int] | str = 1,
        format: str = "json",
        transform: Callable[[Any], Any] | str | None = None,
        until_caught_up: bool = False,
        **options: Any,
    ) -> None:
        options |= {
            "name": name,
            "metastore": metastore,
            "pipelines": pipelines,
            "format": format,
            "transform": transform,
            "until_caught_up": until_caught_up,
        }
        # The grace period belongs to the deployment, so it reaches programs that embed Headrace too.
        options.setdefault("drain_timeout", os.environ.get("HEADRACE_DRAIN_TIMEOUT") or None)
        self._plan = Plan(source, sink, {key: value for key, value in options.items() if value is not None})

    @property
    def name(self) -> str:
        return self._plan.name

    def __repr__(self) -> str:
        return f"<Ingest {self.name!r}: {self._plan.url} to {self._plan.destination.label}>"


def plan_of(ingest: Ingest) -> "Plan":
    return ingest._plan


class Plan:
    """An ingest's settings, and the makings of its parts. It can be pickled for another process."""

    def __init__(self, source: str, sink: str | Handler, options: Mapping[str, Any]) -> None:
        self.url = Url.parse(source)
        of_source = source_class(self.url.scheme).all_options()
        declared = (*INGEST_OPTIONS, *SCALING_OPTIONS, *FORMAT_OPTIONS)
        everything = (*declared, *SINK_OPTIONS, *of_source)
        self.settings: Mapping[str, Any] = read_options(everything, options, of="an ingest")
        check_scaling(self.settings)
        self._source_options = _among(of_source, options)
        topics, in_source = (probe := self.source()).topics, probe.settings.get("allow_cleartext")
        self.settings = {**self.settings, "allow_cleartext": self.settings["allow_cleartext"] or in_source}
        if not topics:
            raise ConfigError(f"the source {self.url} names no topic or stream; add one after the slash")
        self.destination: Destination = choose_destination(
            sink, _among(SINK_OPTIONS, options), metastore=self.settings["metastore"], topics=topics
        )
        name = self.settings["name"] or self.destination.default_name
        if name is None:
            raise ConfigError("a handler needs name=, which keys its checkpoint")
        self.name: str = name
        # Made only for their checks, so that a mistake shows now.
        self.metastore("check")
        self.wants_schemas = self._decoder().format.needs_writer_schemas
        if self.wants_schemas and not source_class(self.url.scheme).offers_schemas:
            raise ConfigError(
                f"format={self.settings['format']} needs a schema, and a {self.url.scheme}:// source keeps "
                "none: set schema_file or schema_registry"
            )

    def source(self) -> Source:
        return source_class(self.url.scheme)(self.url, self._source_options)

    def metastore(self, client: str) -> Metastore:
        return Metastore(self.destination.metastore_url, client=client_name(self.name, client))

    def metastore_thread(self, client: str) -> MetastoreThread:
        return MetastoreThread(self.metastore(client))

    def sink(self, metastore: Metastore) -> Sink:
        return self.destination.sink(metastore, self.name, self._decoder())

    def check_format(self) -> None:
        """Blocks to ask any schema registry."""
        self._decoder().format.check()

    def subscription(self, source: Source, checkpoint: Checkpoint) -> Subscription:
        return Subscription(
            name=source.subscription_name(checkpoint.first_name or self.name, checkpoint.epoch),
            checkpoint=checkpoint,
            max_pipelines=self.settings["pipelines"].most,
            batch_bytes=self.settings["batch_size"] or LARGEST_BATCH_BYTES,
        )

    def _decoder(self) -> Decoder:
        return Decoder(self.settings, self.settings["transform"], is_keyed=self.destination.keyed)


def _among(declared: Iterable[Option], options: Mapping[str, Any]) -> dict[str, Any]:
    return {option.name: options[option.name] for option in declared if option.name in options}
