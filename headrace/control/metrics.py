"""The metrics, made at each scrape from what the pipelines have reported. Their names are public."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from .roster import Roster
from .status import PROBLEMS
from .vitals import DRAIN_OUTCOMES, PIPELINE_STATES, Vitals

_INGEST_STATES = ("starting", "running", "draining", "stopped", "failed")


class _Figure(NamedTuple):
    """With a `label` beside `ingest`, `read` gives a value for each of its values. None is left out."""

    kind: Literal["counter", "gauge"]
    name: str
    help: str
    read: Callable[[Vitals], float | Mapping[str, float] | None]
    label: str | None = None


def _count(name: str, field: str, help: str) -> _Figure:
    return _Figure("counter", name, help, lambda vitals: getattr(vitals.totals.counts, field))


_FIGURES = (
    _count("records", "records", "Records published."),
    _count("payload_bytes", "payload_bytes", "Bytes in the payloads of the records published."),
    _count("rows", "rows", "Rows stored."),
    _count("skipped_records", "skipped", "Records that rightly gave no row."),
    _count("dead_letters", "dead_letters", "Records that became dead letters."),
    _count("tombstones", "tombstones", "Records that say that a key is deleted."),
    _count("losses", "losses", "Ranges of lost records that on_loss=skip went past."),
    _count("repeated_records", "repeats", "Records read again, and dropped as published already."),
    _count("conflicts", "conflicts", "Publishes that the metastore refused."),
    _Figure(
        "counter",
        "drains",
        "Drains of pipelines.",
        lambda vitals: {outcome: vitals.totals.drains[outcome] for outcome in DRAIN_OUTCOMES},
        "outcome",
    ),
    _Figure("counter", "scalings", "Decisions to resize.", lambda vitals: vitals.totals.scalings, "reason"),
    _Figure("counter", "holds", "Decisions not to resize.", lambda vitals: vitals.totals.holds, "reason"),
    _Figure("gauge", "lag_records", "Records that the checkpoint does not cover.", lambda v: v.status.lag),
    _Figure("gauge", "record_age_seconds", "Age of the latest records published.", lambda v: v.record_age_s),
    _Figure(
        "gauge",
        "pipelines",
        "Pipelines of this runner.",
        lambda vitals: {state: vitals.pipelines[state] for state in PIPELINE_STATES},
        "state",
    ),
    _Figure(
        "gauge",
        "problem",
        "1 while the ingest is stuck, retries, or rejects most of its records.",
        lambda vitals: {kind: kind in vitals.status.problems for kind in PROBLEMS},
        "kind",
    ),
    _Figure(
        "gauge",
        "ingest_state",
        "1 for the state that the ingest is in.",
        lambda vitals: {state: state == vitals.status.state for state in _INGEST_STATES},
        "state",
    ),
)


class Metrics(Collector):
    """For the event loop's thread."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    def collect(self) -> Iterator[Metric]:
        ingests = self._roster.vitals()
        for figure in _FIGURES:
            yield _family(figure, ingests)
        publishes = SummaryMetricFamily(
            "headrace_publish_duration_seconds", "Time spent publishing.", labels=["ingest"]
        )
        for name, vitals in ingests.items():
            publishes.add_metric([name], vitals.totals.counts.publishes, vitals.totals.counts.publish_s)
        yield publishes
        yield GaugeMetricFamily(
            "headrace_last_reload_successful",
            "0 if the last reload was refused, in whole or for an ingest.",
            self._roster.is_as_configured,
        )


def _family(figure: _Figure, ingests: Mapping[str, Vitals]) -> Metric:
    make = CounterMetricFamily if figure.kind == "counter" else GaugeMetricFamily
    family = make(f"headrace_{figure.name}", figure.help, labels=["ingest", *filter(None, [figure.label])])
    for name, vitals in ingests.items():
        found = figure.read(vitals)
        if isinstance(found, Mapping):
            for label, value in found.items():
                family.add_metric([name, label], value)
        elif found is not None:
            family.add_metric([name], found)
    return family
