"""What the partitions of one pipeline's reader have in common."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from headrace import Chunk, Context

from ._client.binding import Client
from .cluster import Cluster
from .losses import Watch
from .prefetch import PrefetchShare

_IDLE_S = 0.5


@dataclass(slots=True, kw_only=True)
class Shared:
    cluster: Cluster
    context: Context
    watch: Watch
    most_prefetch: int
    prefetch_bytes: int
    reload: Callable[[], Awaitable[None]]
    hand_over: Callable[[Chunk], Awaitable[None]]
    partitions: int = 1
    appetite: PrefetchShare = field(default_factory=PrefetchShare)
    # Held from taking records until they are handed over, so that memory does not grow with the partitions.
    turn: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))

    @property
    def client(self) -> Client:
        return self.cluster.client

    @property
    def share_bytes(self) -> int:
        return int(self.prefetch_bytes * self.appetite.fraction) // self.partitions

    @property
    def idle_s(self) -> float:
        """Each idle partition asks the broker a question this often, which makes 50 a second at most."""
        return max(_IDLE_S, self.partitions / 50)
