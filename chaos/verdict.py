"""The audit of a run. The topic is read back too, which tells the broker's faults from Headrace's."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from itertools import chain

import msgspec

from chaos.ledger import Outcome, Send, records
from headrace.testing.audit import Row, audit

_FINDINGS = ("lost", "duplicated", "altered", "reordered", "aborted", "unexpected")
_EXAMPLES = 5


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """Counts of records. `examples` has a few ids for each finding, of Headrace's or of the broker's.

    `named` are those that a fault removed unread, and that Headrace reported.
    """

    sent: dict[Outcome, int]
    stored: int
    named: int
    findings: dict[str, int]
    examples: dict[str, list[int]]

    def problems(self) -> list[str]:
        return [f"{self.findings[name]:,} {name}, such as ids {ids}" for name, ids in self.examples.items()]


def judge(
    sends: Sequence[Send],
    kept: Iterable[int],
    stored: Iterable[Row],
    *,
    is_ordered: bool,
    named: Set[int] = frozenset(),
    superseded: Set[int] = frozenset(),
) -> Verdict:
    """`kept` are the ids that the topic has held, and `stored` the rows of the sink.

    Those that a fault removed and Headrace `named` may be missing. Those that were `superseded` must be.
    """
    copies = Counter(kept)
    seen: set[int] = set()

    def ids(outcome: Outcome) -> Iterable[int]:
        return chain.from_iterable(send.ids for send in sends if send.outcome == outcome)

    def note(row: Row) -> Row:
        seen.add(row["id"])
        return row

    result = audit(
        records(sends, "succeeded"),
        map(note, stored),
        partition=(lambda record: record["part"]) if is_ordered else None,
        unknown=records(sends, "unknown"),
        failed=records(sends, "failed"),
    )
    found: dict[str, Sequence[int]] = {finding: getattr(result, finding) for finding in _FINDINGS}
    # What the producer could not know, the topic does: whatever it kept must be in the sink.
    missing = [id for id in chain(result.lost, ids("unknown")) if id in copies and id not in seen]
    found["lost"] = [id for id in missing if id not in named and id not in superseded]
    found["stale"] = sorted(seen & superseded)
    found["duplicated"] = [id for id in result.duplicated if copies[id] < 2]
    found["aborted"] = [id for id in result.aborted if id not in copies]
    found["lost by the broker"] = [id for id in ids("succeeded") if id not in copies]
    found["duplicated by the broker"] = [id for id, count in copies.items() if count > 1]
    found["aborted and served by the broker"] = [id for id in ids("failed") if id in copies]
    sent: Counter[Outcome] = Counter()
    for send in sends:
        sent[send.outcome] += len(send.ids)
    return Verdict(
        sent=dict(sent),
        stored=result.stored,
        named=len(named - seen),
        findings={finding: len(numbers) for finding, numbers in found.items() if numbers},
        examples={finding: list(numbers[:_EXAMPLES]) for finding, numbers in found.items() if numbers},
    )
