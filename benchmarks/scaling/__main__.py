"""Compare the scaling policies with KEDA's rule. It takes a few minutes on one core.

The default policy has one setting for all loads. The others get the best of several for each load.
"""

from collections import Counter
from collections.abc import Mapping

from benchmarks.scaling.cases import CASES, HARDER_CASES, by_capacity, by_default, by_keda
from headrace.scaling.simulator import Outcome

CAPACITY_SHARES = (0.7, 0.8, 0.9, 0.95, 1.0)
LAG_TARGETS = (100, 1000, 3000, 10_000, 20_000, 30_000, 50_000, 100_000, 300_000, 1_000_000)

_GOOD_DELAY_S = 60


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


def main() -> None:
    print("| load | scaler | cost | excess | p99 delay, s | resizes |\n|---|---|--:|--:|--:|--:|")
    resizes: Counter[str] = Counter()
    for load, case in (CASES | HARDER_CASES).items():
        field = {
            "default": ("default", by_default(case)),
            "capacity": best(
                {f"capacity {share:.0%}": by_capacity(case, share) for share in CAPACITY_SHARES}
            ),
            "KEDA": best({f"KEDA, lag {target:,}": by_keda(case, target) for target in LAG_TARGETS}),
        }
        for scaler, (setting, outcome) in field.items():
            print(row(load if scaler == "default" else "", setting, outcome), flush=True)
            resizes[scaler] += len(outcome.resizes)
    print("\nResizes in all:", ", ".join(f"{scaler} {count}" for scaler, count in resizes.items()))


if __name__ == "__main__":
    main()
