"""Results as Markdown tables."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from benchmarks.results import Run, Spread

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")
HEADRACE, PURE = "Headrace", "Headrace, no kernel"
NAMES = {"kafka": "Kafka", "pulsar": "Pulsar", "nats": "NATS", "postgres": "PostgreSQL", "parquet": "Parquet"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, left: int) -> str:
    """The first `left` columns hold words, and the others figures."""
    rule = "|" + "---|" * left + "--:|" * (len(header) - left)
    head, *body = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([head, rule, *body])


def grouped(results: Iterable[R], key: Callable[[R], K]) -> dict[K, list[R]]:
    groups: dict[K, list[R]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def route(broker: str, sink: str) -> str:
    return f"{NAMES[broker]} to {NAMES[sink]}"


def per_cpu_s(runs: Sequence[Run]) -> Spread:
    return Spread.of(run.per_cpu_s for run in runs)


def per_wall_s(runs: Sequence[Run]) -> Spread:
    return Spread.of(run.per_wall_s for run in runs)


def ranked(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Each contender's runs: Headrace's first, then the fastest by the CPU second."""
    groups = grouped(runs, lambda run: run.contender).items()
    return dict(
        sorted(
            groups, key=lambda group: (group[0] != HEADRACE, group[0] != PURE, -per_cpu_s(group[1]).median)
        )
    )


def label(runs: Sequence[Run]) -> str:
    cut_off, altered = any(run.stored < run.backlog for run in runs), any(run.altered for run in runs)
    return runs[0].contender + " †" * cut_off + " ‡" * altered


def thousands(rate: float) -> str:
    return f"{rate / 1000:.{0 if rate >= 20_000 else 1 if rate >= 2000 else 2}f}"


def spread(values: Spread, show: Callable[[float], str]) -> str:
    median, lowest, highest = map(show, values)
    return median if lowest == highest else f"{median} ({lowest}\N{EN DASH}{highest})"


def megabytes(sizes: Iterable[int]) -> str:
    return spread(Spread.of(sizes), lambda size: f"{size / 1e6:.0f}")


RATES = ("a CPU second", "a wall second", "MB")


def rates(runs: Sequence[Run]) -> list[str]:
    """The cells under `RATES`."""
    speeds = [spread(rate(runs), thousands) for rate in (per_cpu_s, per_wall_s)]
    return [*speeds, megabytes(run.tree_bytes for run in runs)]


def rates_table(runs: Iterable[Run]) -> str:
    """For runs on one backlog."""
    rows = [
        [label(own), *rates(own), megabytes(run.largest_bytes for run in own)]
        for own in ranked(runs).values()
    ]
    return table(["thousands of records", *RATES, "MB, largest process"], rows, left=1)
