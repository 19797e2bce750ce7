"""Moving a checkpoint by hand: the one way to skip records, or to read them again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from headrace.contracts import Description, Source, Subscription
from headrace.contracts.options import suggest
from headrace.pipeline.batching import LARGEST_BATCH_BYTES
from headrace.pipeline.metastore_thread import MetastoreThread
from headrace_checkpoint import Checkpoint, ConfigError, HeadraceError, Position, format_position

from .startup import check_identity, positions_at
from .vitals import FIGURES


@dataclass(frozen=True, slots=True, kw_only=True)
class Reset:
    """A reset that has been worked out, and has changed nothing yet."""

    ingest: str
    before: Checkpoint
    positions: Mapping[str, Position]
    # The topics that were made anew, with their new ids.
    replaced: Mapping[str, str]
    # The partitions that are not to go back, even if runners publish more before this is carried out.
    skipping: Collection[str]

    def effect(self, partition: str) -> Literal["none", "skip", "repeat", "new_topic"]:
        before, after = self.before.position(partition), self.positions[partition]
        if _topic_of(partition, self.before.topics) in self.replaced:
            return "new_topic"
        if after > before:
            return "skip"
        # On a shared stream, what is published above the floor is forgotten too.
        return "repeat" if after < before or partition in self.before.sequences else "none"


async def plan_reset(
    thread: MetastoreThread,
    source: Source,
    ingest: str,
    to: str | datetime | Position,
    *,
    partitions: Sequence[str],
    topics: Sequence[str],
) -> Reset:
    """With neither `partitions` nor `topics`, it moves every partition of the source."""
    before = await thread.call(thread.metastore.load, ingest)
    description = await source.describe()
    identity = {"source": source.url.scheme, **description.identity}
    await check_identity(thread, ingest, identity)
    chosen = _choose(description, partitions, topics)
    if isinstance(to, tuple):
        if len(chosen) > 1:
            raise ConfigError("a position belongs to one partition: name it with --partition")
        positions = dict.fromkeys(chosen, to)
        for partition in chosen:
            _check_position(partition, to, description.partitions[partition].end)
    else:
        positions = {p: at for p, at in (await positions_at(to, source, description)).items() if p in chosen}
    replaced = {
        topic: now
        for topic, now in description.topics.items()
        if now != before.topics.get(topic, now)
        and all(p in chosen for p, extent in description.partitions.items() if extent.topic == topic)
    }
    # The new topic may have fewer partitions, and get the others back one day.
    for partition in before.positions.keys() - description.partitions.keys():
        if _topic_of(partition, before.topics.keys() - {partition}) in replaced:
            positions[partition] = ()
    skipping = {
        p
        for p, extent in description.partitions.items()
        if p in positions
        and extent.topic not in replaced
        and _only_skips(before, p, positions[p], extent.end)
    }
    return Reset(ingest=ingest, before=before, positions=positions, replaced=replaced, skipping=skipping)


async def carry_out(thread: MetastoreThread, source: Source, reset: Reset) -> Checkpoint:
    """Safe beside live runners if the subscription has its default name: the new epoch fences them."""
    metastore, ingest = thread.metastore, reset.ingest
    old_name = source.subscription_name(ingest, reset.before.epoch)
    is_explicit = source.settings[source.subscription_word] is not None
    runners = await thread.call(metastore.heartbeats.fresh, ingest)
    # The runners know better than a source URL that was typed again.
    said = [runner.figures.get(FIGURES, {}) for runner in runners]
    named = [figures["subscription"] for figures in said if figures.get("is_named")]
    if named or (is_explicit and runners):
        raise ConfigError(
            f"the {source.subscription_word} {[*named, old_name][0]!r} was named by you, so its runners "
            "could still move it after a reset. Stop them first; one that was killed counts as running "
            "for 10 s."
        )
    if runners and not await source.can_resubscribe_live():
        raise ConfigError(
            f"{source.url} cannot change its {source.subscription_word} while it is being read. Stop the "
            "runners first; one that was killed counts as running for 10 s."
        )
    await require_unchanged(thread, ingest, reset.before)
    after = await thread.call(
        metastore.reset, ingest, reset.positions, topics=reset.replaced, skipping=reset.skipping
    )
    subscription = Subscription(
        name=source.subscription_name(ingest, after.epoch),
        checkpoint=after,
        max_pipelines=1,
        batch_bytes=LARGEST_BATCH_BYTES,
    )
    try:
        await source.resubscribe(old_name, subscription)
    except HeadraceError as error:
        raise HeadraceError(
            f"the checkpoint was reset, but the {source.subscription_word} {old_name!r} could not be "
            f"replaced: {error} "
            + ("Then run this again." if is_explicit else "Runners make the new one; remove the old by hand.")
        ) from error
    return after


async def require_unchanged(thread: MetastoreThread, ingest: str, before: Checkpoint) -> None:
    """A person may have taken a while to answer."""
    if (await thread.call(thread.metastore.load, ingest)).epoch != before.epoch:
        raise HeadraceError(
            "someone else has just reset this checkpoint, so nothing was changed. Look again."
        )


def _only_skips(before: Checkpoint, partition: str, to: Position, end: Position) -> bool:
    above = before.sequences.get(partition)
    if not above:
        return to >= before.position(partition)
    # What lies past a stream's end was cut from it, and its sequences will be given out again.
    return to > before.position(partition) and not above.above(end[0])


def _check_position(partition: str, position: Position, end: Position) -> None:
    if position[: len(end) or None] > end:
        raise ConfigError(
            f"{partition} ends at {format_position(end) or 'its beginning'}, so {format_position(position)} "
            "would skip records that are yet to be sent. Use --to latest, or a lower position."
        )


def _topic_of(partition: str, topics: Collection[str]) -> str | None:
    return max((topic for topic in topics if partition.startswith(topic)), key=len, default=None)


def _choose(description: Description, partitions: Sequence[str], topics: Sequence[str]) -> set[str]:
    for kind, names, known in (
        ("partition", partitions, description.partitions),
        ("topic", topics, description.topics),
    ):
        for name in names:
            if name not in known:
                raise ConfigError(f"the source has no {kind} {name!r}. {suggest(name, known)}")
    of_topics = {p for p, extent in description.partitions.items() if extent.topic in topics}
    return {*partitions, *of_topics} or set(description.partitions)
