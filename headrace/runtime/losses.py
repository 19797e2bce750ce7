"""Accepting a loss by itself, under `on_loss=skip`."""

import logging
from collections.abc import Sequence

from headrace.admin.reset import carry_out, plan_rewinds, positions_at
from headrace.contracts import Description, LogRewound, RecordsLost, Source, Subscription
from headrace.ingest import Plan
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import Conflict

log = logging.getLogger("headrace")


async def unnoticed_losses(
    source: Source, subscription: Subscription, description: Description
) -> list[RecordsLost]:
    """Those that no reader would come to, since the checkpoint passes for caught up.

    The others are left to the readers, since a running pipeline may hold the records that seem lost.
    """
    checkpoint, found = subscription.checkpoint, []
    for loss in await source.losses(subscription, description):
        loss.seen, partition = checkpoint, loss.partition or ""
        extent = description.partitions.get(partition)  # Another runner may just have added its topic.
        if isinstance(loss, LogRewound) or (extent and checkpoint.position(partition) >= extent.end):
            found.append(loss)
    return found


async def skip_losses(
    plan: Plan, source: Source, thread: MetastoreThread, losses: Sequence[RecordsLost]
) -> int:
    """Returns how many ranges it skipped: none of those that another runner was quicker with.

    No pipeline of this runner may be reading if a log was rewound.
    """
    skipped = 0
    for loss in losses:
        if not isinstance(loss, LogRewound) and await _skip(plan, source, thread, loss):
            log.warning("%s: skipped a loss: %s", plan.name, loss)
            skipped += 1
    rewinds = [loss for loss in losses if isinstance(loss, LogRewound)]
    if reset := await plan_rewinds(thread, plan.name, rewinds):
        try:
            await carry_out(thread, source, reset, loss=str(rewinds[0]))
        except Conflict:
            return skipped
        log.warning("%s: went back with a rewound log: %s", plan.name, rewinds[0])
        skipped += len(reset.positions)
    return skipped


async def _skip(plan: Plan, source: Source, thread: MetastoreThread, loss: RecordsLost) -> bool:
    assert loss.partition is not None and loss.seen is not None
    if (to := loss.last) is None:
        to = (await positions_at(loss.resume, source, await source.describe()))[loss.partition]
    return await thread.call(thread.metastore.skip_loss, plan.name, loss.seen, loss.partition, to, str(loss))
