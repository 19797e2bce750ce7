"""The records, and the producer's log of what became of each send."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

Outcome = Literal["succeeded", "failed", "unknown"]
Manner = Literal["plain", "commit", "abort"]


def record(number: int, part: int) -> dict[str, Any]:
    """Values that careless code would round, blank or mangle."""
    return {
        "id": number,
        "part": part,
        "big": 2**62 + number,
        "ratio": number / 7 + 0.1,
        "note": None if number % 5 == 0 else f'00{number} "é\\\t\n日本',
    }


@dataclass(frozen=True, slots=True)
class Send:
    """Consecutive ids, dealt out over the partitions. A record follows from its id, so none is kept."""

    ids: range
    partitions: int
    outcome: Outcome = "unknown"

    def records(self) -> Iterator[dict[str, Any]]:
        return (record(number, number % self.partitions) for number in self.ids)


def records(sends: Iterable[Send], outcome: Outcome) -> Iterator[dict[str, Any]]:
    for send in sends:
        if send.outcome == outcome:
            yield from send.records()
