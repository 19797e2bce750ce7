"""Asking about many partitions at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

# Each may hold a record, and make the broker load a topic.
_AT_ONCE = 16


async def for_each(keys: Iterable[K], ask: Callable[[K], Awaitable[V]]) -> dict[K, V]:
    """The first failure cancels the rest, and is raised as it is."""
    limit = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(key: K) -> V:
        async with limit:
            return await ask(key)

    tasks = {key: asyncio.create_task(in_turn(key)) for key in keys}
    try:
        return dict(zip(tasks, await asyncio.gather(*tasks.values()), strict=True))
    finally:
        await cancel(tasks.values())


async def cancel(tasks: Iterable[asyncio.Task[V]]) -> None:
    cancelled = [task for task in tasks if task.cancel()]
    await asyncio.gather(*cancelled, return_exceptions=True)
