"""What becomes of a checkpoint that is found in another database than it was made in.

It may be a copy, beside which the original still runs. So it takes a subscription of its own, and stops where
the two would have to share something.
"""

import logging

from headrace.contracts import Source
from headrace.ingest import Plan
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import HeadraceError
from headrace_checkpoint.metastore.homes import LEAVING

from .remedies import HomeChanged, command

log = logging.getLogger("headrace")


def is_outside(destination: str) -> bool:
    """Whether the destination with this label stays behind when its metastore is copied."""
    return "://" in destination or destination.startswith("Parquet files in ")


async def _shared_with_original(source: Source | None, destination: str) -> str | None:
    """What a copy of the metastore could not use without harm to the original, if anything."""
    if is_outside(destination):
        return "its destination, which lies outside the database"
    if source is None:
        return None
    if name := source.settings[source.subscription_word]:
        return f"the {source.subscription_word} {name!r}"
    return None if await source.can_resubscribe_live() else f"{source.url}, which allows only one reader"


async def has_moved(thread: MetastoreThread, ingest: str, source: Source | None) -> bool:
    """Raises `HomeChanged` if it has, and a person must decide. Changes nothing."""
    if not (changes := await thread.call(thread.metastore.homes.changes, ingest)):
        return False
    label = thread.metastore.database.label
    if LEAVING in changes:
        raise HeadraceError(
            f"the checkpoint of {ingest!r} was being moved out of {label}. Run that move again."
        )
    identity = await thread.call(thread.metastore.identity, ingest) or {}
    if shared := await _shared_with_original(source, identity.get("destination", "")):
        raise HomeChanged(
            f"{label} is not the database that the checkpoint of {ingest!r} was made in: it was copied, "
            f"restored or failed over. If the original still runs, the two would share {shared}, and harm "
            "each other."
        )
    return True


async def settle_home(plan: Plan, source: Source, thread: MetastoreThread) -> None:
    metastore, name = thread.metastore, plan.name
    # Before the look at the home, since another runner may adopt it at any moment.
    old = plan.subscription(source, await thread.call(metastore.load, name)).name
    if not await has_moved(thread, name, source):
        if not await thread.call(metastore.homes.has_one, name):
            await thread.call(metastore.homes.record, name)
    elif await thread.call(metastore.homes.adopt, name, leaving=old):
        log.warning(
            "%s: the database was copied, restored or failed over, so the ingest takes a new %s. The old one "
            "is left as it is, and may hold records back. If no original uses it any more, remove it with: "
            "%s",
            name,
            source.subscription_word,
            command(plan, "unsubscribe", "--subscription", old, with_source=True),
        )


async def follow_home(plan: Plan, source: Source, thread: MetastoreThread) -> None:
    """Under a running ingest. A standby that it was failed over to is the original's heir, and no copy."""
    changes = await thread.call(thread.metastore.homes.changes, plan.name)
    if changes == {"timeline"}:
        await thread.call(thread.metastore.homes.record, plan.name)
    elif changes:
        await settle_home(plan, source, thread)
