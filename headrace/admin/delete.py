"""Deleting a checkpoint, and the subscription that Headrace made for it."""

from dataclasses import dataclass

from headrace.contracts import Source
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import Checkpoint, ConfigError

from .identity import check_identity, source_identity
from .reset import require_unchanged


@dataclass(frozen=True, slots=True, kw_only=True)
class Removal:
    """A deletion that has been worked out. `subscription` is None unless one is to go with it."""

    ingest: str
    before: Checkpoint
    subscription: str | None
    dead_letters: int


async def plan_removal(thread: MetastoreThread, source: Source | None, ingest: str) -> Removal:
    """Without a source, the broker is left alone. So is a named subscription, or an original's."""
    before = await thread.call(thread.metastore.load, ingest)
    await require_no_runner(thread, ingest)
    subscription = None
    is_copy = await thread.call(thread.metastore.homes.changes, ingest)
    if source is not None and source.settings[source.subscription_word] is None and not is_copy:
        try:
            description = await source.describe()
        except ConfigError as error:
            raise ConfigError(f"{error} If the source is gone for good, add --keep-subscription.") from None
        # On another cluster there would be nothing to delete, and the real one would stay behind.
        await thread.call(check_identity, thread.metastore, ingest, source_identity(source, description))
        subscription = source.subscription_name(before.first_name or ingest, before.epoch)
    dead_letters, _ = await thread.call(thread.metastore.dead_letters.tally, ingest)
    return Removal(ingest=ingest, before=before, subscription=subscription, dead_letters=dead_letters)


async def remove(thread: MetastoreThread, source: Source | None, removal: Removal) -> None:
    await require_unchanged(thread, removal.ingest, removal.before)
    await require_no_runner(thread, removal.ingest)
    # First, since its name is lost with the checkpoint. After a failure, the command can be run again.
    if source is not None and removal.subscription is not None:
        await source.unsubscribe(removal.subscription)
    await thread.call(thread.metastore.delete, removal.ingest)


async def require_no_runner(thread: MetastoreThread, ingest: str) -> None:
    if await thread.call(thread.metastore.heartbeats.fresh, ingest):
        raise ConfigError(
            f"the ingest {ingest!r} is running, so nothing was changed. Stop its runners, which "
            "`headrace status` lists; one that was killed counts as running for 10 s."
        )
