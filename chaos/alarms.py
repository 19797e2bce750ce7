"""Holding what Headrace says was lost against what a fault has removed."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from chaos.brokers.base import Kept
from chaos.forms import id_in
from chaos.waiting import Failed
from headrace import Position


class Alarm(NamedTuple):
    """A move of the checkpoint that `on_loss=skip`, or the command in an error, has made."""

    partition: str
    before: Position
    after: Position


def alarms_in(details: Iterable[Mapping[str, Any]]) -> list[Alarm]:
    """`details` are those of acts in the checkpoint's history."""
    moves = (move for detail in details for move in detail["partitions"].items())
    return [Alarm(name, tuple(move["from"]), tuple(move["to"])) for name, move in moves]


def named_by(alarms: Iterable[Alarm], unread: Iterable[Kept], *, was_rewound: bool) -> set[int]:
    """The ids of the removed records that the alarms account for. An alarm about none of them is false."""
    named, records = set[int](), list(unread)
    for alarm in alarms:
        own = [record for record in records if record.partition == alarm.partition]
        if was_rewound:
            own = [record for record in own if record.position > alarm.after]
        else:
            own = [record for record in own if alarm.before < record.position <= alarm.after]
        if not own:
            raise Failed(f"a false alarm: {alarm}")
        named.update(id_in(record.payload) for record in own)
    return named
