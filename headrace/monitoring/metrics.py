"""The metrics, made at each scrape from what the pipelines have reported. Their names are public."""

import importlib.util
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from headrace_checkpoint import ConfigError

from .snapshot import DRAIN_OUTCOMES, PIPELINE_STATES, IngestMetrics
from .status import PROBLEMS

_INGEST_STATES = ("starting", "running", "draining", "paused", "stopped", "failed")
_RUNNERS_NEEDED = "runners_needed"


class _Figure(NamedTuple):
    """With a `label` beside `ingest`, `read` gives a value for each of its values. None is left out."""

    kind: Literal["counter", "gauge"]
    name: str
    help: str
    read: Callable[[IngestMetrics], float | Mapping[str, float] | None]
    label: str | None = None


class _Other(NamedTuple):
    name: str
    help: str


def _count(name: str, field: str, help: str) -> _Figure:
    return _Figure("counter", name, help, lambda metrics: getattr(metrics.totals.counts, field))


FIGURES = (
    _count("records", "records", "Records published."),
    _count("payload_bytes", "payload_bytes", "Bytes in the payloads of the records published."),
    _count("rows", "rows", "Rows stored."),
    _count("skipped_records", "skipped", "Tombstones, and records that were filtered out or outdated."),
    _count("dead_letters", "dead_letters", "Records that became dead letters."),
    _count("tombstones", "tombstones", "Records that say that a key is deleted."),
    _count("losses", "losses", "Ranges of lost records that on_loss=skip went past."),
    _count("repeated_records", "repeats", "Records read again and dropped, as when partitions move."),
    _count("conflicts", "conflicts", "Publishes that the metastore refused, as when partitions move."),
    _Figure(
        "counter",
        "drains",
        "Drains of pipelines, settled or failed.",
        lambda metrics: {outcome: metrics.totals.drains[outcome] for outcome in DRAIN_OUTCOMES},
        "outcome",
    ),
    _Figure("counter", "scalings", "Decisions to resize.", lambda metrics: metrics.totals.scalings, "reason"),
    _Figure("counter", "holds", "Decisions not to resize.", lambda metrics: metrics.totals.holds, "reason"),
    _Figure("gauge", "lag_records", "Records that the checkpoint does not cover.", lambda v: v.status.lag),
    _Figure(
        "gauge",
        "record_age_seconds",
        "Age of the last record published by the pipeline furthest behind; 0 with nothing to read.",
        lambda v: v.record_age_s,
    ),
    _Figure(
        "gauge",
        "uncommitted_stages",
        "Stages that are published, and that readers do not see yet.",
        lambda metrics: metrics.uncommitted.stages if metrics.uncommitted else None,
    ),
    _Figure(
        "gauge",
        "uncommitted_age_seconds",
        "For how long the oldest of those stages has been published.",
        lambda metrics: metrics.uncommitted.age_s if metrics.uncommitted else None,
    ),
    _Figure("gauge", "idle", "1 while this runner has scaled to zero pipelines.", lambda v: v.is_idle),
    _Figure("gauge", _RUNNERS_NEEDED, "Runners that the whole ingest needs.", lambda v: v.runners_needed),
    _Figure(
        "gauge",
        "pipelines",
        "Pipelines of this runner.",
        lambda metrics: {state: metrics.pipelines[state] for state in PIPELINE_STATES},
        "state",
    ),
    _Figure(
        "gauge",
        "problem",
        "1 while the ingest is stuck, retries, or rejects most of its records.",
        lambda metrics: {kind: kind in metrics.status.problems for kind in PROBLEMS},
        "kind",
    ),
    _Figure(
        "gauge",
        "ingest_state",
        "1 for the state that the ingest is in.",
        lambda metrics: {state: state == metrics.status.state for state in _INGEST_STATES},
        "state",
    ),
)
PUBLISH_DURATION = _Other("publish_duration_seconds", "Time spent publishing.")
RELOAD = _Other("last_reload_successful", "0 if the last reload was refused, in whole or for an ingest.")


def require_prometheus() -> None:
    if importlib.util.find_spec("prometheus_client") is None:
        raise ConfigError("metrics needs prometheus-client: pip install 'headrace[metrics]'")


def exposition(ingests: Mapping[str, IngestMetrics], *, is_as_configured: bool) -> bytes:
    require_prometheus()
    from prometheus_client import core, generate_latest

    publishes = core.SummaryMetricFamily(
        f"headrace_{PUBLISH_DURATION.name}", PUBLISH_DURATION.help, labels=["ingest"]
    )
    for name, metrics in ingests.items():
        publishes.add_metric([name], metrics.totals.counts.publishes, metrics.totals.counts.publish_s)
    reloads = core.GaugeMetricFamily(f"headrace_{RELOAD.name}", RELOAD.help, is_as_configured)
    families = [*(_family(figure, ingests) for figure in FIGURES), publishes, reloads]
    return generate_latest(SimpleNamespace(collect=lambda: families))


def runners_needed(exposed: bytes) -> dict[str, int]:
    """By ingest, read from the exposition, so that the JSON and the metric cannot disagree."""
    from prometheus_client.parser import text_string_to_metric_families

    lines = [
        line for line in exposed.decode().split("\n") if line.startswith(f"headrace_{_RUNNERS_NEEDED}{{")
    ]
    families = text_string_to_metric_families("\n".join(lines))
    return {each.labels["ingest"]: int(each.value) for family in families for each in family.samples}


def _family(figure: _Figure, ingests: Mapping[str, IngestMetrics]) -> Any:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    make = CounterMetricFamily if figure.kind == "counter" else GaugeMetricFamily
    family = make(f"headrace_{figure.name}", figure.help, labels=["ingest", *filter(None, [figure.label])])
    for name, metrics in ingests.items():
        found = figure.read(metrics)
        if isinstance(found, Mapping):
            for label, value in found.items():
                family.add_metric([name, label], value)
        elif found is not None:
            family.add_metric([name], found)
    return family
