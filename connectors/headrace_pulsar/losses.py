"""Telling a ledger that was deleted unread from an ordinary rollover. Their positions look the same.

A second subscription stays one entry behind the checkpoint, which keeps that entry's ledger. Ledgers are
deleted oldest first, so while that one is there, so is every later one. If it is gone, a TTL, a quota or a
person has removed it, and perhaps more.

A partition with no such entry, or whose entry has expired after it was read, is marked as empty, with its
oldest ledger and the time. An empty ledger is dropped whenever a broker loads the topic, so there only a
short absence can vouch that nothing came and went.

The same goes for an entry that expires and is deleted before that mark is made. Once the broker has loaded
the topic again, it looks the same whether or not others went with that entry. Then only a pipeline that saw
the partition's end a moment ago can vouch.
"""

import math
import time
from typing import NamedTuple

from headrace import Mark, Position, RecordsLost, SourceChanged

from .inspector import Entry
from .positions import end_of_entry, is_record, written

_HELD, _EMPTY = "held", "empty"
# How old the mark of an empty partition may grow under a running ingest, and how old it may be to vouch.
RENEW_AFTER_S, _VOUCHES_FOR_S = 60.0, 900.0
# A record cannot come, expire and be deleted within this time of a look that found nothing to read.
WATCHED_FOR_S = 10.0


class Watch:
    """When a pipeline last saw the end of each partition.

    It outlives the pipeline's readers, since the unloading that deletes a ledger can also end the reader.
    """

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Position, float]] = {}

    def note(self, partition: str, position: Position, at_s: float) -> None:
        """At that time, the partition had no record after `position`."""
        then, then_s = self._seen.get(partition, ((), at_s))
        self._seen[partition] = position, max(at_s, then_s) if then <= position else at_s

    def note_record(self, partition: str, position: Position, published_ms: int) -> None:
        """Whatever follows a record is no older than it. One from the future has an age that nobody knows."""
        self.note(partition, position, time.monotonic() - abs(time.time() - published_ms / 1000))

    def vouches(self, partition: str, position: Position, now_s: float) -> bool:
        """Not for an earlier position: what was read beyond that has been dropped, and may be gone."""
        then, then_s = self._seen.get(partition, ((), -math.inf))
        return then <= position and now_s - then_s < WATCHED_FOR_S


class Empty(NamedTuple):
    """`gone` is the last entry that the broker remembered, if it had been deleted by then."""

    ledger: int
    at_s: int
    gone: Position = ()

    @classmethod
    def of(cls, mark: Mark | None, position: Position) -> "Empty | None":
        if mark is None or mark.position < position or not mark.value.startswith(_EMPTY):
            return None
        ledger, at_s, *gone = map(int, mark.value.split()[1:])
        return cls(ledger, at_s, tuple(gone))

    @property
    def age_s(self) -> float:
        """A mark by a clock that was ahead does not stay young for that much longer."""
        return abs(time.time() - self.at_s)

    def mark(self, position: Position) -> Mark:
        return Mark(position, " ".join(map(str, (_EMPTY, self.ledger, self.at_s, *self.gone))))


def held_mark(position: Position) -> Mark:
    return Mark(position, _HELD)


def find_loss(
    partition: str,
    position: Position,
    mark: Mark | None,
    *,
    first: Position,
    oldest: Position,
    last_written: Position,
    is_watched: bool = False,
    is_compacted: bool = False,
) -> RecordsLost | None:
    """For a partition whose `first` entry, if it has any, lies in a later ledger than `position`.

    `oldest` is the entry before that, and `last_written` the last that the broker remembers, if known. A
    partition `is_watched` if it was read to its end a moment ago. One that `is_compacted` still has the rest
    of an entry that was read in part.
    """
    if is_record(position) and position < (last := end_of_entry(position)) and not is_compacted:
        lost = (*position[:2], position[2] + 1, position[3])
        return RecordsLost(
            f"records {written(lost)} to {written(last)} of {partition}"
            f"{f', and any others before {written(first)},' if first else ''} were removed before they were "
            "read, probably by the namespace's retention or TTL. Backfill them from their origin if you can.",
            partition=partition,
            first=lost,
            last=first or last,
        )
    if mark is None or mark.position < position:  # After a skip, the mark is about what was given up.
        return None
    anchor = max(position, mark.position)
    if first and anchor and first[0] <= anchor[0]:
        return None
    # The broker remembers an entry that is gone until it loads the topic again.
    remembered = max(
        (e for e in (oldest, last_written) if e and e[1] >= 0 and not (first and e >= first)), default=()
    )
    if remembered and is_record(position) and remembered == position[:2]:
        return None
    empty = Empty.of(mark, position)
    if empty and remembered and remembered == empty.gone:
        return None
    is_certain = bool(remembered) and remembered >= anchor[:2]
    if is_watched and not is_certain:
        return None
    if empty and not is_certain and ((first or oldest)[0] <= empty.ledger or empty.age_s < _VOUCHES_FOR_S):
        return None
    to = first or ((remembered[0], remembered[1] + 1) if is_certain else position)
    return RecordsLost(
        f"the records of {partition} after {written(position) or 'its beginning'}"
        f"{f' and before {written(first)}' if first else ''} {'were' if is_certain else 'may have been'} "
        "removed before they were read, by a TTL or a backlog quota, or because the topic was recreated. "
        "Backfill them from their origin if you can.",
        partition=partition,
        last=to,
    )


def missed_deletes(partition: str, position: Position) -> RecordsLost:
    """Its remedy moves nothing, since the partition's compacted form is yet to be read."""
    return RecordsLost(
        f"deletes may have been missed in {partition}: a TTL or a backlog quota has removed what came after "
        f"{written(position)}, and the topic's compacted form keeps no deletes. Rows that were deleted at "
        "their origin may still be in the sink. To be rid of them, load the topic into an empty table under "
        "a new name.",
        partition=partition,
        last=position,
    )


def hidden(partition: str, entries: list[Entry]) -> SourceChanged:
    """For entries that the broker delivers and the client drops."""
    if entries[0].is_chunk:
        problem = (
            "is chunked, and the client can lose such messages in silence. Turn chunking off in its producer"
        )
    else:
        problem = "is damaged, or compressed in a way that the client cannot read. Check its producer"
    return SourceChanged(
        f"the message at {written(entries[0].id)} of {partition} {problem}, and send it again.",
        partition=partition,
        resume=written((*entries[-1].id, entries[-1].records - 1, entries[-1].records)),
    )
