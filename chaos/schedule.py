"""Which faults strike when, and for how long. It follows from the seed alone."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chaos.faults import ALL, Fault

_SIZES = {1: 1, 2: 3, 3: 4, 4: 2}
# A run is short, and rounds of several faults cost less for each.
_FEW, _TRIED_ALONE = 12, 4
_SHORT_S = (0.2, 2.5)
# Past Kafka's session, NATS's ack wait and a heartbeat's life, so that whoever wakes up is a zombie.
_LONG_S = (7.0, 12.0)
_LONG_SHARE = 0.15


class Round(NamedTuple):
    faults: Sequence[Fault]
    hold_s: float


def rounds(faults: Sequence[Fault], chance: random.Random) -> Iterator[Round]:
    """Each fault by itself, or some if they are many, and then up to four at a time, without end."""

    def hold_s() -> float:
        return chance.uniform(*(_LONG_S if chance.random() < _LONG_SHARE else _SHORT_S))

    for fault in chance.sample(faults, len(faults) if len(faults) <= _FEW else _TRIED_ALONE):
        yield Round([fault], hold_s())
    while True:
        [size] = chance.choices(list(_SIZES), list(_SIZES.values()))
        drawn = chance.choices(faults, [fault.weight for fault in faults], k=size)
        drawn = drawn[:1] if drawn[0].target == ALL else [fault for fault in drawn if fault.target != ALL]
        yield Round(sorted({fault.target: fault for fault in drawn}.values(), key=faults.index), hold_s())
