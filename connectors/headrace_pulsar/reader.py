"""One pipeline's part in the subscription: a consumer for each partition, each read by a task of its own.

The broker spreads Failover partitions by consumer name all the same. Unlike the client's own consumer of
many partitions, these can be asked for their last record, and a message needs no look at its topic.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate

from headrace import Checkpoint, Chunk, Context, HeadraceError, Reader, TopicSelection, Unavailable

from .cluster import Cluster, Topology
from .losses import Watch
from .partition import PartitionReader
from .schemas import Schemas
from .shared import Shared
from .tasks import cancel, for_each
from .topics import topic_of

_RELOAD_S = 1.0
_TOPOLOGY_S = 3.0


class PulsarReader(Reader):
    def __init__(
        self,
        cluster: Cluster,
        selection: TopicSelection,
        context: Context,
        watch: Watch,
        *,
        most_prefetch: int,
        prefetch_bytes: int,
    ) -> None:
        self._cluster = cluster
        self._selection = selection
        self._context = context
        self._checkpoint = context.subscription.checkpoint
        # An error queues too, so that what was read before it is still published.
        self._ready: asyncio.Queue[Chunk | Exception] = asyncio.Queue(1)
        self._left_over: Chunk | None = None
        self._schemas = Schemas(cluster.client) if context.wants_schemas else None
        self._shared = Shared(
            cluster=cluster,
            context=context,
            watch=watch,
            most_prefetch=most_prefetch,
            prefetch_bytes=prefetch_bytes,
            reload=self._reload,
            hand_over=self._hand_over,
        )
        self._partitions: dict[str, PartitionReader] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await self._join(await self._cluster.topology_for(self._selection, self._checkpoint))
        self._spawn(self._follow_checkpoint)
        self._spawn(self._follow_topology)

    async def aclose(self) -> None:
        await cancel(self._tasks)
        await asyncio.gather(*(partition.close() for partition in self._partitions.values()))

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        self._shared.appetite.note(max_bytes, asyncio.get_running_loop().time())
        try:
            async with asyncio.timeout(timeout_s):
                chunk = self._left_over or await self._ready.get()
        except TimeoutError:
            return []
        if isinstance(chunk, Exception):
            raise chunk
        chunk, self._left_over = _split(chunk, max_bytes)
        return [chunk]

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        self._cover(checkpoint)

    async def _hand_over(self, chunk: Chunk) -> None:
        await self._ready.put(await self._schemas.attach(chunk) if self._schemas else chunk)

    def _cover(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        for name, partition in self._partitions.items():
            partition.cover(checkpoint.position(name), checkpoint.marks.get(name))

    async def _reload(self) -> None:
        self._cover(await self._context.reload())

    async def _join(self, topology: Topology) -> None:
        names = [name for name in topology.partitions if name not in self._partitions]
        added = {name: PartitionReader(name, self._shared) for name in names}
        self._partitions |= added
        self._shared.partitions = len(self._partitions)
        self._cover(self._checkpoint)
        await for_each(added, lambda name: self._unless_deleted(name, added[name].open))
        for name, partition in added.items():
            if name in self._partitions:
                self._spawn(partial(self._unless_deleted, name, partition.run))

    async def _unless_deleted(self, partition: str, work: Callable[[], Awaitable[None]]) -> None:
        """The deletion of a topic that only a pattern names is for the core to judge."""
        try:
            await work()
        except HeadraceError:
            topic = topic_of(partition)
            if not self._selection.matches(topic) or (await self._cluster.topology([topic])).counts:
                raise
            await self._partitions[partition].close()
            del self._partitions[partition]

    async def _follow_checkpoint(self) -> None:
        """That is how a standby tells a partition that another pipeline reads from one that is stalled."""
        while True:
            await asyncio.sleep(_RELOAD_S)
            await self._reload()

    async def _follow_topology(self) -> None:
        while True:
            await asyncio.sleep(_TOPOLOGY_S)
            topology = None
            with suppress(Unavailable):  # If it is more than the admin API, the partitions will say so.
                topology = await self._cluster.topology_for(self._selection, self._checkpoint)
            if topology is not None:
                await self._join(topology)

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        async def report_failure() -> None:
            try:
                await work()
            except Exception as error:
                await self._ready.put(error)

        self._tasks.append(asyncio.create_task(report_failure()))


def _split(chunk: Chunk, max_bytes: int) -> tuple[Chunk, Chunk | None]:
    """The records that fill `max_bytes`, at least one, and the rest."""
    if (size_bytes := chunk.size_bytes()) <= max_bytes or not chunk:
        return chunk, None
    beside = (size_bytes - chunk.payload_bytes()) // len(chunk)
    sizes = accumulate(len(payload or b"") + beside for payload in chunk.payloads)
    count = min(bisect_left(list(sizes), max_bytes) + 1, len(chunk))
    if count == len(chunk):
        return chunk, None
    return replace(chunk.select(range(count)), through=()), chunk.select(range(count, len(chunk)))
