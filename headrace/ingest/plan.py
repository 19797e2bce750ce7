"""An ingest's checked settings, from which each pipeline makes its own source, sink and connection."""

import copy
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from headrace.contracts import (
    Emitter,
    Option,
    Sink,
    SinkContext,
    Source,
    StagedSink,
    Subscription,
    TransactionalSink,
    Url,
)
from headrace.contracts.database_urls import absolute_database_url
from headrace.contracts.options import function, read_options
from headrace.contracts.records import LARGEST_BATCH_BYTES
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.formats.base import Format
from headrace.formats.debezium.options import choose_cdc
from headrace.integrations.layers import find_layer, plain_url
from headrace.routing.destinations import Routing
from headrace.routing.routes import Routes
from headrace.routing.sink import RoutedSink, sink_for
from headrace.routing.splitter import Splitter
from headrace.routing.writers import StagedRoutedWriter, TransactionalRoutedWriter
from headrace.sinks.handler import HANDLER_OPTIONS, ONLY_FOR_A_HANDLER, Handler, HandlerSink, is_async
from headrace.sinks.handler.options import ORM_BATCH_RECORDS
from headrace.writing.staged import StagedWriter
from headrace.writing.staged_keys import KeyedStagedWriter
from headrace.writing.thread import MetastoreThread
from headrace.writing.transactional import TransactionalWriter
from headrace.writing.writer import SinkWriter
from headrace_checkpoint import Checkpoint, ConfigError, Metastore, Position, client_name

from .bounded import bounded
from .commands import replay_command
from .emitted_topics import without_emitted
from .options import INGEST_OPTIONS
from .plugins import emitter_class, sink_class, source_class
from .scaling_options import SCALING_OPTIONS, check_scaling
from .transforms import guarded

_OWN_OPTIONS = (*INGEST_OPTIONS, *SCALING_OPTIONS, *FORMAT_OPTIONS, *HANDLER_OPTIONS)
# A dead letter's command sets these with a flag, so neither the sink's URL nor sink_options overrides them.
_FLAG_WINS = {"columns", "max_new_columns"}
_HANDLER = Option("sink", "", function)
_FUNCTION_NAME = re.compile(r"[\w.]+:\w+")


class Plan:
    """An ingest's validated, picklable settings. `sink` is not open, and only describes the destination."""

    # The config file that printed commands are to name, if the ingest comes from one.
    config: Path | None = None
    # With `end`: the last position to store in each partition. A start finds them.
    ends: Mapping[str, Position] | None = None

    def __init__(self, source: str | Source, sink: str | Sink | Handler, options: Mapping[str, Any]) -> None:
        named: Any = _HANDLER.read(sink) if names_a_handler(sink) else sink
        handler = None if isinstance(named, str | Sink) else named
        given_sink: str | Sink = named if handler is None else HandlerSink(handler, {"emit": None})
        # The user's own database layer, if the metastore is one. Only a handler has a use for it.
        self.layer = handler and find_layer(options.get("metastore"), is_async=is_async(handler))
        self.has_handler = handler is not None
        self.url = source.url if isinstance(source, Source) else Url.parse(source)
        self._source = source if isinstance(source, Source) else None
        of_source = _settable(source if isinstance(source, Source) else source_class(self.url.scheme))
        scheme = Url.parse(given_sink).scheme if isinstance(given_sink, str) else None
        of_sink = _settable(given_sink if isinstance(given_sink, Sink) else sink_class(scheme or ""))
        into = f"{scheme}://" if isinstance(given_sink, str) else given_sink.label
        settings = read_options(
            (*of_sink, *of_source, *_OWN_OPTIONS),
            {**options, "metastore": plain_url(options.get("metastore"))},
            of=f"an ingest into {into}",
        )
        check_scaling(settings)
        if self.layer and not settings["max_batch_records"]:
            settings["max_batch_records"] = ORM_BATCH_RECORDS
        if handler is not None:
            given_sink = HandlerSink(handler, settings)
        elif idle := [option.name for option in ONLY_FOR_A_HANDLER if settings[option.name]]:
            raise ConfigError(f"{idle[0]} is for a handler, and means nothing to {into}. Remove it.")

        has_keys = any(option.name == "key" for option in of_sink) or bool(getattr(given_sink, "key", None))
        settings["cdc"] = choose_cdc(settings, has_handler=self.has_handler, has_keys=has_keys, into=into)

        self._source_options = _among(of_source, options) | (settings["source_options"] or {})
        self._emit = settings["emit"]
        probe = self.source()
        if not probe.topics:
            raise ConfigError(f"the source {self.url} names no topic or stream; add one after the slash")
        settings["allow_cleartext"] = settings["allow_cleartext"] or probe.settings.get("allow_cleartext")
        settings["until_caught_up"] |= probe.settings["end"] is not None
        self.settings: Mapping[str, Any] = settings

        # A name that both ends have is the source's.
        flat = {
            name: value
            for name, value in _among(of_sink, options).items()
            if name not in _among(of_source, options)
        }
        widening = {name: flat[name] for name in flat.keys() & _FLAG_WINS}
        self.sink, self.metastore_url = configure_sink(
            given_sink,
            flat | (settings["sink_options"] or {}) | widening,
            settings["metastore"],
            probe.topics,
            Routing(settings, probe.key_word, Decoder(settings, None).format.routing()),
        )
        if (name := settings["name"] or self.sink.default_name) is None:
            raise ConfigError(f"{self.sink.label} needs name=, which keys its checkpoint")
        self.name: str = name
        # A reload compares these. The settings hold a schema file's content, which can change under one name.
        self.fingerprint = (source, sink, options, settings)

        for target in settings["emit"] or ():
            self.emitter(target)  # It checks the URL.

        self.wants_schemas = any(each.needs_writer_schemas for each in self._formats())
        if self.wants_schemas and not probe.offers_schemas:
            raise ConfigError(
                f"format={settings['format']} needs a schema, and a {self.url.scheme}:// source keeps "
                "none: set schema_file or schema_registry"
            )

    @property
    def is_staged(self) -> bool:
        return isinstance(self.sink.example if isinstance(self.sink, RoutedSink) else self.sink, StagedSink)

    @property
    def may_have_keys(self) -> bool:
        return bool(self.sink.key) or (isinstance(self.sink, RoutedSink) and self.sink.may_have_keys)

    def source(self) -> Source:
        if self._source is None:
            source = source_class(self.url.scheme)(self.url, self._source_options)
        else:
            source = _with_options(self._source, self._source_options)
        return bounded(without_emitted(source, self._emit), self)

    def metastore(self, client: str) -> Metastore:
        client = client_name(self.name, client)
        return Metastore(self.layer.open(client) if self.layer else self.metastore_url, client=client)

    def emitter(self, target: str) -> Emitter:
        url = self.settings["emit"][target]
        return emitter_class(url.scheme)(url)

    def for_replay(self) -> "Plan":
        """The same, except that a record that makes the user's code raise stays a letter."""
        plan = copy.copy(self)
        retry = copy.copy(self.settings["retry"])
        if retry:
            retry.then = "dead_letter"
        plan.settings = {**self.settings, "on_error": "dead_letter", "max_failures": math.inf, "retry": retry}
        if self.has_handler:
            plan.sink = copy.copy(self.sink)
            plan.sink.settings = plan.settings
        return plan

    def metastore_thread(self, client: str) -> MetastoreThread:
        return MetastoreThread(self.metastore(client))

    def open_writer(self, metastore: Metastore) -> SinkWriter:
        """Open a copy of the sink. Close the writer on the metastore's thread."""
        sink = copy.copy(self.sink)
        if isinstance(sink, RoutedSink):
            return self._open_routed(sink, metastore)
        return self._open(sink, self.name, metastore, self._decoder())

    def _open(self, sink: Sink, ingest: str, metastore: Metastore, decoder: Decoder) -> SinkWriter:
        sink.open(SinkContext(ingest=ingest, metastore=metastore))
        if sink.schema_store:
            sink.schema_store.options.replay_command = replay_command(self)
        if isinstance(sink, StagedSink):
            return (KeyedStagedWriter if sink.key else StagedWriter)(sink, ingest, metastore, decoder)
        assert isinstance(sink, TransactionalSink)
        return TransactionalWriter(sink, ingest, metastore, decoder)

    def _open_routed(self, sink: RoutedSink, metastore: Metastore) -> SinkWriter:
        splitter = Splitter(sink.destinations.template, decoder := self._decoder())

        def open_route(its_sink: Sink, ingest: str, options: Mapping[str, Any]) -> SinkWriter:
            settings = {**self.settings, **options}
            transform = settings["transform"] and guarded(settings["transform"], settings)
            its_decoder = splitter.decoder_for(settings, transform, is_keyed=bool(its_sink.key))
            return self._open(its_sink, ingest, metastore, its_decoder)

        sink.routes = Routes(sink.destinations, self.name, metastore, open_route)
        sink.replay_command = replay_command(self)
        kind = StagedRoutedWriter if self.is_staged else TransactionalRoutedWriter
        return kind(sink, self.name, metastore, decoder, splitter)

    def local_part(self) -> str | None:
        """Words for whatever of the ingest only this machine can reach."""
        return self.sink.local_part() or (
            "a SQLite database" if self.metastore_url.startswith("sqlite:") else None
        )

    def check_format(self) -> None:
        """Blocks to ask any schema registry."""
        for format in self._formats():
            format.check()

    def subscription(self, source: Source, checkpoint: Checkpoint) -> Subscription:
        return Subscription(
            name=source.subscription_name(checkpoint.first_name or self.name, checkpoint.epoch),
            checkpoint=checkpoint,
            max_pipelines=self.settings["pipelines"].max_pipelines,
            batch_bytes=self.settings["batch_size"] or LARGEST_BATCH_BYTES,
            needs_deletes=self.may_have_keys and self.settings["cdc"] != "history",
        )

    def _formats(self) -> list[Format]:
        """The ingest's, and those of the routes that have options of their own."""
        of_routes = self.sink.destinations.format_options() if isinstance(self.sink, RoutedSink) else []
        return [
            self._decoder().format,
            *(Decoder({**self.settings, **own}, None).format for own in of_routes),
        ]

    def _decoder(self) -> Decoder:
        transform = self.settings["transform"] and guarded(self.settings["transform"], self.settings)
        return Decoder(self.settings, transform, is_keyed=bool(self.sink.key))


def names_a_handler(sink: object) -> bool:
    """Whether it is module:function, and so no URL."""
    return isinstance(sink, str) and bool(_FUNCTION_NAME.fullmatch(sink))


def configure_sink(
    given: str | Sink,
    options: Mapping[str, Any],
    metastore: str | None,
    topics: Sequence[str] = ("any",),
    routing: Routing | None = None,
) -> tuple[Sink, str]:
    """The sink that a URL or an object stands for, and the URL of its metastore."""
    if isinstance(given, str):
        for name in options.keys() & _FLAG_WINS if "?" in given else ():
            given = re.sub(rf"(?<=[?&]){name}=[^&]*&?", "", given).rstrip("?&")
        sink = sink_for(sink_class((url := Url.parse(given)).scheme), url, options, routing)
    else:
        sink = _with_options(given, options)
    if not isinstance(
        one := sink.example if isinstance(sink, RoutedSink) else sink, StagedSink | TransactionalSink
    ):
        raise ConfigError(f"{type(one).__name__} must subclass TransactionalSink or StagedSink")
    if routing and routing.settings["routes"] and one is sink:
        raise ConfigError(
            "routes needs a sink with a placeholder, such as ?table={topic}. Add one, or remove routes."
        )
    return sink, absolute_database_url(sink.configure(topics, metastore))


def _settable(end: Source | Sink | type[Source] | type[Sink]) -> list[Option]:
    """An object has had its own options already, and takes only those that all of its kind share."""
    return [option for option in end.all_options() if isinstance(end, type) or option not in end.options]


def _with_options(end: Source | Sink, options: Mapping[str, Any]) -> Any:
    parsed = read_options(_settable(end), options, of=type(end).__name__)
    end = copy.copy(end)
    end.settings = {**end.settings, **{name: parsed[name] for name in options}}
    return end


def _among(declared: Iterable[Option], options: Mapping[str, Any]) -> dict[str, Any]:
    return {option.name: options[option.name] for option in declared if option.name in options}
