"""What a trial is asked and what it found, and the tables that are made of that."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

import msgspec

from chaos.verdict import FINDINGS, Verdict


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """It goes on until it has had both `faults` and `records`, or has run for `minutes`."""

    route: str
    seed: int
    faults: int
    records: int
    minutes: float
    per_s: int
    only: list[str]
    can_fill: bool


class Struck(msgspec.Struct, frozen=True):
    """One round. `recovery_s` runs from the end of the healing."""

    faults: list[str]
    missed: list[str]
    recovery_s: float


class Result(msgspec.Struct, frozen=True):
    trial: Trial
    rounds: list[Struck]
    verdict: Verdict | None
    failure: str | None
    elapsed_s: float

    def problems(self) -> list[str]:
        return [*filter(None, [self.failure]), *(self.verdict.problems() if self.verdict else [])]


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown, with all but the first column to the right."""
    lines = [heads, ["---", *["--:"] * (len(heads) - 1)], *rows]
    cells = ([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def audits(results: Sequence[Result]) -> str:
    heads = ["faults", "succeeded", "unknown", "failed", "stored", *FINDINGS]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        if verdict := result.verdict:
            row = counts[result.trial.route]
            row.update(faults=sum(len(struck.faults) for struck in result.rounds), stored=verdict.stored)
            row.update({str(outcome): count for outcome, count in verdict.sent.items()} | verdict.findings)
    counts["all"] = sum(counts.values(), Counter())
    return table(["route", *heads], ([name, *(row[head] for head in heads)] for name, row in counts.items()))


def recoveries(results: Sequence[Result]) -> str:
    """The median and the longest, by broker, of the rounds in which a fault struck alone."""
    together = "several together"
    counts: Counter[str] = Counter()
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for result in results:
        broker = result.trial.route.partition("-")[0].removesuffix("3")
        for struck in result.rounds:
            counts.update(struck.faults)
            if struck.faults and not struck.missed:
                times[struck.faults[0] if len(struck.faults) == 1 else together, broker].append(
                    struck.recovery_s
                )
    brokers = sorted({broker for _, broker in times})

    def cells(name: str) -> list[str]:
        each = (times.get((name, broker)) for broker in brokers)
        return [f"{median(some):.1f} / {max(some):.1f}" if some else "" for some in each]

    rows = [[name, count, *cells(name)] for name, count in sorted(counts.items())]
    return table(
        ["fault", "struck", *(f"{b}, s" for b in brokers)], [*rows, [together, "", *cells(together)]]
    )
