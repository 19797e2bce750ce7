"""Before any pipeline starts: both ends answer, and the checkpoint exists and belongs to them."""

import asyncio
import logging
from collections.abc import Mapping
from datetime import datetime

from headrace.contracts import Description, Source, TopicReplaced
from headrace.pipeline import Plan
from headrace.pipeline.metastore_thread import MetastoreThread
from headrace.pipeline.retry import Backoff
from headrace_checkpoint import Checkpoint, ConfigError, Position, Unavailable

log = logging.getLogger("headrace")

# A server that is starting beside us gets a moment; a wrong address is reported within 15 s of the command.
_RETRY_FOR_S = 5.0
_GIVE_UP_AFTER_S = 12.0


async def prepare(plan: Plan, source: Source, thread: MetastoreThread) -> tuple[Description, Checkpoint]:
    loop = asyncio.get_running_loop()
    started, backoff = loop.time(), Backoff(longest_s=1)
    failure = Unavailable(f"{plan.url} or {thread.metastore.database.label} does not answer. Check both.")
    try:
        async with asyncio.timeout(_GIVE_UP_AFTER_S):
            while loop.time() < started + _RETRY_FOR_S:
                try:
                    return await _prepare(plan, source, thread)
                except Unavailable as error:
                    failure = error
                await asyncio.sleep(backoff.next_s())
    except TimeoutError:
        pass
    raise failure


async def _prepare(plan: Plan, source: Source, thread: MetastoreThread) -> tuple[Description, Checkpoint]:
    metastore = thread.metastore
    # The source first, so that a mistyped topic leaves nothing behind in the database.
    description = await source.describe()
    identity = identity_of(plan, description)
    await thread.call(plan.destination.create)
    await thread.call(plan.check_format)
    await thread.call(metastore.install)
    await thread.call(plan.sink(metastore).check)
    if await thread.call(metastore.identity, plan.name) is None:
        positions = await positions_at(source.settings["start"], source, description)
        await thread.call(
            metastore.create, plan.name, identity=identity, topics=description.topics, positions=positions
        )
    await check_identity(thread, plan.name, identity)

    checkpoint = await thread.call(metastore.load, plan.name)
    check_topics(checkpoint, description)
    if any(checkpoint.topics.get(topic) in (None, "") for topic in description.topics):
        added = {p: e.oldest for p, e in description.partitions.items() if e.topic not in checkpoint.topics}
        await thread.call(metastore.add_topics, plan.name, description.topics, added)
        checkpoint = await thread.call(metastore.load, plan.name)
    await source.subscribe(plan.subscription(source, checkpoint))
    return description, checkpoint


def identity_of(plan: Plan, description: Description | None) -> dict[str, str]:
    of_source = description.identity if description else {}
    return {"source": plan.url.scheme, **of_source, "destination": plan.destination.label}


async def positions_at(
    start: str | datetime, source: Source, description: Description
) -> dict[str, Position]:
    """Per partition, the checkpoint position from which reading begins at `start`."""
    oldest = {partition: extent.oldest for partition, extent in description.partitions.items()}
    if isinstance(start, datetime):
        return oldest | dict(await source.locate(start))
    if start == "committed":
        return oldest | dict(await source.committed(source.settings[source.subscription_word]))
    if start == "latest":
        return {partition: extent.end for partition, extent in description.partitions.items()}
    return oldest


def check_topics(checkpoint: Checkpoint, description: Description) -> None:
    for topic, now in description.topics.items():
        if now and (then := checkpoint.topics.get(topic)) and then != now:
            raise TopicReplaced.anew(topic, then, now)


async def check_identity(thread: MetastoreThread, name: str, identity: Mapping[str, str]) -> None:
    stored = await thread.call(thread.metastore.identity, name)
    for key, now in identity.items():
        if stored and (then := stored.get(key, now)) != now:
            raise ConfigError(
                f"the name {name!r} belongs to an ingest with another {key}: {then!r}, not {now!r}. "
                "Its positions would be wrong here, so give this ingest a name of its own."
            )
