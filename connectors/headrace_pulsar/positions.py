"""Positions, and the proof that one record follows another.

A record's position is (ledger, entry, index, records in the entry). Within a ledger its successor is known:
the next index, or the first of the next entry. Nothing says where a ledger ends, or which entries the broker
keeps to itself, so a record that is not the successor may still be next; only the topic can tell.

(ledger, entry) alone is no record. It sorts just before that entry, and so covers all that came earlier.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

from headrace import Position

from .protocol import decode

# Fields of the protocol's MessageIdData that the Python client has no accessor for.
_BATCH_SIZE, _FIRST_CHUNK = 6, 7


class Run(NamedTuple):
    """Received messages, from index `start` on, of which each is the successor of the one before."""

    start: int
    positions: list[Position]


def follows(earlier: Position, position: Position) -> bool:
    """Whether no record can lie between the two."""
    match earlier:
        case (ledger, entry, index, size) if index + 1 < size:
            return position[:3] == (ledger, entry, index + 1)
        case (ledger, entry, _, _):
            return position[:3] == (ledger, entry + 1, 0)
        case (ledger, entry):
            return position[:3] == (ledger, entry, 0)
    return False


def is_record(position: Position) -> bool:
    return len(position) == 4


def end_of_entry(record: Position) -> Position:
    ledger, entry, _, size = record
    return ledger, entry, size - 1, size


def last_whole_entry(position: Position) -> tuple[int, int] | None:
    """The last entry of its ledger that `position` covers in full: an ack takes all of an entry or none."""
    if len(position) < 2:
        return None
    ledger, entry = position[:2]
    if not (is_record(position) and position == end_of_entry(position)):
        entry -= 1
    return ledger, entry  # An entry of -1 stands for all earlier ledgers.


def written(position: Position) -> str:
    return ":".join(map(str, position))


def position_of(message_id: Any) -> Position:
    if (index := message_id.batch_index()) < 0:
        return message_id.ledger_id(), message_id.entry_id(), 0, 1
    # A partition's last id comes without a size, and is the last of its entry.
    size = decode(message_id.serialize()).get(_BATCH_SIZE) or index + 1
    return message_id.ledger_id(), message_id.entry_id(), index, size


def is_chunked(message_id: Any) -> bool:
    return _FIRST_CHUNK in decode(message_id.serialize())


def runs_of(messages: Sequence[Any]) -> list[Run]:
    """Split messages wherever one is not the successor of the one before."""
    runs: list[Run] = []
    at = 0
    while at < len(messages):
        positions = _rest_of_entry(messages, at)
        if runs and follows(runs[-1].positions[-1], positions[0]):
            runs[-1].positions.extend(positions)
        else:
            runs.append(Run(at, positions))
        at += len(positions)
    return runs


def _rest_of_entry(messages: Sequence[Any], at: int) -> list[Position]:
    """An id costs as much as a payload. The client unpacks an entry in one go, so its two ends will do."""
    ledger, entry, index, size = first = position_of(messages[at].message_id())
    count = min(size - index, len(messages) - at)
    if count > 1:
        last = messages[at + count - 1].message_id()
        if (last.ledger_id(), last.entry_id(), last.batch_index()) == (ledger, entry, index + count - 1):
            return list(zip(repeat(ledger), repeat(entry), range(index, index + count), repeat(size)))
    return [first]
