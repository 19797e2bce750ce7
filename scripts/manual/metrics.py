"""The reference of metrics and of the scaler's reasons, from their declarations."""

from headrace.monitoring.metrics import FIGURES, PUBLISH_DURATION, RELOAD
from headrace.scaling.decision import BECAUSE

from .markdown import plain, table

INTRODUCTION = """\
# Metrics

[`/metrics`](../guides/operations.md#metrics-and-health) sums over the runner's processes, and counters go
on across a reload. A gauge is absent where its value is unknown. `headrace_lag_records` and
`headrace_runners_needed` are those of the whole ingest, so take their `max` over runners.
"""
REASONS = """\
## Scaling reasons

`headrace decisions` shows these, and they are the values of the label `reason`, sorted and joined by `|`.
A hold is counted once a second, or once in 12 s at zero pipelines.
"""


def page() -> str:
    rows = [
        *(
            (
                f"{each.name}{'_total' * (each.kind == 'counter')}",
                each.kind,
                ["ingest", each.label],
                each.help,
            )
            for each in FIGURES
        ),
        (PUBLISH_DURATION.name, "summary", ["ingest"], PUBLISH_DURATION.help),
        (RELOAD.name, "gauge", [], RELOAD.help),
    ]
    metrics = [
        (f"`headrace_{name}`", kind, ", ".join(f"`{label}`" for label in labels if label), plain(text))
        for name, kind, labels, text in rows
    ]
    reasons = [(f"`{reason}`", plain(because)) for reason, because in BECAUSE.items()]
    header = ("metric", "type", "labels", "meaning")
    return "\n".join([INTRODUCTION, table(header, metrics), REASONS, table(("reason", "meaning"), reasons)])
