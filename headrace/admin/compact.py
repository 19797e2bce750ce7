"""Compacting tables on request, beside any runners."""

import copy
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, cast

from headrace.contracts import Compaction, Sink, SinkContext, StagedSink, Url
from headrace.ingest import Plan
from headrace.ingest.plan import configure_sink
from headrace.ingest.plugins import sink_class
from headrace.routing.sink import RoutedSink
from headrace.routing.template import load_values
from headrace.writing.compacting import can_compact, compact
from headrace_checkpoint import ConfigError, Metastore
from headrace_checkpoint.metastore.routes import ROUTED, StoredRoutes


def compact_ingest(plan: Plan) -> Iterator[tuple[str, Compaction]]:
    """Each of its destinations that can be compacted, by its label."""
    if can_compact(plan.sink.example if isinstance(plan.sink, RoutedSink) else plan.sink):
        with closing(plan.metastore(_client())) as metastore:
            metastore.require(plan.name)
            with closing(plan.open_writer(metastore)) as writer:
                for sink in writer.sinks():
                    yield sink.label, compact(cast(StagedSink, sink), metastore, "request", lambda: True)


def compact_url(
    url: str, metastore_url: str | None, options: Mapping[str, Any]
) -> Iterator[tuple[str, Compaction]]:
    """The table at a URL, or all those of a template. It is safe without its metastore too."""
    if (
        not issubclass(kind := sink_class(Url.parse(url).scheme), StagedSink)
        or kind.compact is StagedSink.compact
    ):
        raise ConfigError(
            f"only Delta Lake and Iceberg tables can be compacted, and {Url.parse(url)} is none"
        )
    with tempfile.TemporaryDirectory() as folder:
        spare = f"sqlite:///{folder}/metastore.db"
        try:
            sink, found = configure_sink(url, options, metastore_url)
        except ConfigError:
            if metastore_url:
                raise
            sink, found = configure_sink(url, options, spare)
        with closing(Metastore(found, read_only=True)) as metastore:
            is_installed = metastore.database.exists() and metastore.is_installed()
        if metastore_url and not is_installed:
            raise ConfigError(f"{metastore.database.label} holds no ingest. Check the URL.")
        with closing(Metastore(found if is_installed else spare, client=_client())) as metastore:
            metastore.install()
            for each in _routes(sink, metastore) if isinstance(sink, RoutedSink) else [sink]:
                with closing(opened := cast(StagedSink, copy.copy(each))):
                    opened.open(SinkContext(ingest="", metastore=metastore))
                    yield str(each.url), compact(opened, metastore, "request", lambda: True)


def _routes(sink: RoutedSink, metastore: Metastore) -> list[Sink]:
    names = [w.ingest for w in metastore.writers() if w.identity.get("destination") == sink.label]
    if not names:
        raise ConfigError(
            f"no ingest stores into {sink.label.removesuffix(ROUTED)}. Check the URL and --metastore."
        )
    with metastore.database.transaction(read_only=True):
        routes = {
            route.name: route for name in names for route in StoredRoutes(metastore.database, name).read()
        }
    return [
        sink.destinations.sink(name, load_values(route.values), route.options)[0]
        for name, route in routes.items()
    ]


def _client() -> str:
    return f"compact-{secrets.token_hex(4)}"
