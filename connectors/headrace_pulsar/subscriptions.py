"""Making, moving and deleting a subscription from outside it.

Joining as a Failover consumer, however briefly, would move partitions between live pipelines. So each step
asks to be the Exclusive consumer, which the broker refuses while anyone else is there.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial

from headrace import Position

from .client import Client, Consumer
from .errors import InUse

# After a reset, the pipelines of live runners notice within a second or two, and leave.
_LEAVE_TIMEOUT_S = 20.0
_RETRY_S = 0.1


async def ensure(client: Client, partition: str, subscription: str, covered: Position) -> None:
    with suppress(InUse):  # Then it exists, and its pipelines acknowledge whatever checkpoint they find.
        async with aclosing(await client.borrow(partition, subscription)) as consumer:
            consumer.ack(covered)


async def rewind(client: Client, partition: str, subscription: str) -> None:
    borrow = partial(client.borrow, partition, subscription)
    async with aclosing(await once_free(borrow, _LEAVE_TIMEOUT_S)) as consumer:
        await consumer.rewind()


async def delete(client: Client, partition: str, subscription: str) -> None:
    # Not by force: a consumer that is thrown out reconnects, and so makes the subscription again.
    borrow = partial(client.borrow, partition, subscription)
    async with aclosing(await once_free(borrow, _LEAVE_TIMEOUT_S)) as consumer:
        await consumer.unsubscribe()


async def once_free(subscribe: Callable[[], Awaitable[Consumer]], timeout_s: float) -> Consumer:
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout_s
    while clock() < deadline:
        with suppress(InUse):
            return await subscribe()
        await asyncio.sleep(_RETRY_S)
    return await subscribe()
