"""The scaling decisions worth keeping: every resize, and every change of the reason to hold."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from headrace_checkpoint.databases.base import Database

KEPT_DECISIONS = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredDecision:
    """`number` counts one runner's decisions, and `age_s` is how long ago it was made."""

    runner: str
    number: int
    age_s: float
    current: int
    target: int
    reasons: Sequence[str]
    figures: Mapping[str, float]


class Decisions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, ingest: str, decisions: Iterable[StoredDecision]) -> None:
        """Store them and forget the ingest's oldest. After `Unavailable` it is safe to call again."""
        with self._database.transaction():
            self._database.run_many(
                """INSERT INTO headrace_decisions VALUES (?, ?, ?, {now} - ?, ?, ?, ?, ?)
                ON CONFLICT DO NOTHING""",
                ((ingest, *_to_row(decision)) for decision in decisions),
            )
            self._database.run(
                """DELETE FROM headrace_decisions WHERE ingest = ? AND (runner, number) NOT IN (
                SELECT runner, number FROM headrace_decisions WHERE ingest = ?
                ORDER BY at DESC, number DESC LIMIT ?)""",
                (ingest, ingest, KEPT_DECISIONS),
            )

    def read(self, ingest: str) -> list[tuple[float, StoredDecision]]:
        """Oldest first, each with its time in seconds since 1970."""
        with self._database.transaction(read_only=True):
            rows = self._database.rows(
                """SELECT at, {now} - at, runner, number, current_count, target_count, reasons, figures
                FROM headrace_decisions WHERE ingest = ? ORDER BY at, number""",
                (ingest,),
            )
        return [(at, _from_row(*rest)) for at, *rest in rows]


def _to_row(decision: StoredDecision) -> tuple[object, ...]:
    why = json.dumps(decision.reasons), json.dumps(decision.figures)
    return decision.runner, decision.number, decision.age_s, decision.current, decision.target, *why


def _from_row(
    age_s: float, runner: str, number: int, current: int, target: int, reasons: str, figures: str
) -> StoredDecision:
    return StoredDecision(
        runner=runner,
        number=number,
        age_s=age_s,
        current=current,
        target=target,
        reasons=json.loads(reasons),
        figures=json.loads(figures),
    )
