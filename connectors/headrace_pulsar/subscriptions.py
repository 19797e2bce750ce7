"""Making, moving and deleting a subscription from outside it.

Joining as a Failover consumer, however briefly, would move partitions between live pipelines. So each step
asks to be the Exclusive consumer, which the broker refuses while anyone else is there.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial

from headrace import Position

from ._client.binding import Client, Consumer
from .errors import InUse

# After a reset, the pipelines of live runners notice within a second or two, and leave.
_LEAVE_TIMEOUT_S = 20.0
_RETRY_S = 0.1


def hold_name(subscription: str) -> str:
    """Of the second subscription, which keeps the checkpoint's own entry."""
    return f"{subscription}-hold"


async def ensure(client: Client, partition: str, subscription: str, covered: Position) -> None:
    # The hold first, or the other's acknowledgement could let that entry go.
    for name, position in ((hold_name(subscription), covered[:2]), (subscription, covered)):
        with suppress(InUse):  # Then it exists, and its pipelines acknowledge whatever checkpoint they find.
            async with aclosing(await client.borrow(partition, name)) as consumer:
                consumer.ack(position)


async def rewind(client: Client, partition: str, subscription: str) -> None:
    for name in (hold_name(subscription), subscription):
        async with aclosing(
            await once_free(partial(client.borrow, partition, name), _LEAVE_TIMEOUT_S)
        ) as consumer:
            await consumer.rewind()


async def delete(client: Client, partition: str, subscription: str) -> None:
    # Not by force: a consumer that is thrown out reconnects, and so makes the subscription again.
    for name in (subscription, hold_name(subscription)):
        async with aclosing(
            await once_free(partial(client.borrow, partition, name), _LEAVE_TIMEOUT_S)
        ) as consumer:
            await consumer.unsubscribe()


async def once_free(subscribe: Callable[[], Awaitable[Consumer]], timeout_s: float) -> Consumer:
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout_s
    while clock() < deadline:
        with suppress(InUse):
            return await subscribe()
        await asyncio.sleep(_RETRY_S)
    return await subscribe()
