"""Compare the scaling policies with KEDA's rule. It takes a few minutes on one core.

The busy, delay and cost policies have one setting for all loads. The others get the best of several for each.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from benchmarks.scaling.cases import (
    CASES,
    HARDER_CASES,
    UNSEEN_CASES,
    Case,
    by_capacity,
    by_cost,
    by_default,
    by_delay,
    by_keda,
    placed_by_load,
)
from headrace.scaling.simulator import Outcome

CAPACITY_SHARES = (0.7, 0.8, 0.9, 0.95, 1.0)
LAG_TARGETS = (100, 1000, 3000, 10_000, 20_000, 30_000, 50_000, 100_000, 300_000, 1_000_000)

_GOOD_DELAY_S = 60
_HEADER = "| load | scaler | cost | excess | p99 delay, s | resizes |\n|---|---|--:|--:|--:|--:|"


def best(outcomes: Mapping[str, Outcome]) -> tuple[str, Outcome]:
    """The cheapest with a good delay, or if none has one, with a delay within a tenth of the shortest."""
    shortest_s = min(outcome.p99_delay_s for outcome in outcomes.values())
    allowed_s = _GOOD_DELAY_S - 1 if shortest_s < _GOOD_DELAY_S else 1.1 * shortest_s
    fit = [(setting, outcome) for setting, outcome in outcomes.items() if outcome.p99_delay_s <= allowed_s]
    return min(fit, key=lambda pair: (pair[1].cost, len(pair[1].resizes)))


def row(load: str, scaler: str, outcome: Outcome) -> str:
    figures = (
        f"{outcome.cost:.2f} | {outcome.mean_excess:+.2f} | {outcome.p99_delay_s:,} | {len(outcome.resizes)}"
    )
    return f"| {load} | {scaler} | {figures} |"


def best_keda(case: Case) -> tuple[str, Outcome]:
    return best({f"KEDA, lag {target:,}": by_keda(case, target) for target in LAG_TARGETS})


def all_scalers(case: Case) -> Iterator[tuple[str, Outcome]]:
    yield "delay", by_delay(case)
    yield "busy", by_default(case)
    yield "cost", by_cost(case)
    yield best({f"capacity {share:.0%}": by_capacity(case, share) for share in CAPACITY_SHARES})
    yield best_keda(case)
    if case.model.skew:
        yield "delay, placed by load", by_delay(placed_by_load(case))
        yield "busy, placed by load", by_default(placed_by_load(case))


def main() -> None:
    print(_HEADER)
    resizes: Counter[str] = Counter()
    for load, case in (CASES | HARDER_CASES).items():
        for index, (scaler, outcome) in enumerate(all_scalers(case)):
            print(row("" if index else load, scaler, outcome), flush=True)
            if not (case.model.skew or case.model.sink_rate):
                resizes[scaler.split()[0].rstrip(",")] += len(outcome.resizes)
    print(
        "\nResizes on the loads that can be met:", ", ".join(f"{n} by {name}" for name, n in resizes.items())
    )
    print(f"\n{_HEADER}")
    for load, case in UNSEEN_CASES.items():
        print(row(load, "delay", by_delay(case)))
        if case.model.skew:
            print(row("", "delay, placed by load", by_delay(placed_by_load(case))))
        if case.model.counts_lag:
            print(row("", *best_keda(case)), flush=True)


if __name__ == "__main__":
    main()
