"""Where a record sits in a partition."""

from typing import TypeAlias

# (offset,) on Kafka, (ledger, entry, index, batch size) on Pulsar, (sequence,) on NATS.
# Positions are ordered but sparse. The empty tuple sorts before all of them: nothing is covered yet.
Position: TypeAlias = tuple[int, ...]


def format_position(position: Position) -> str:
    return ":".join(map(str, position))


def parse_position(text: str) -> Position:
    return tuple(map(int, text.split(":"))) if text else ()
