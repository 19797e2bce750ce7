"""Moving a checkpoint by hand: the one way to skip records, or to read them again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from headrace.contracts import Description, LogRewound, Source, Subscription
from headrace.contracts.options import resolve, suggest
from headrace.contracts.records import LARGEST_BATCH_BYTES
from headrace.monitoring.snapshot import FIGURES
from headrace.writing.thread import MetastoreThread
from headrace_checkpoint import (
    Checkpoint,
    ConfigError,
    HeadraceError,
    Position,
    Sequences,
    format_position,
)

from .deleted_topics import deleted_topics
from .home import has_moved
from .identity import check_identity, replaced_topics, source_identity


@dataclass(frozen=True, slots=True, kw_only=True)
class Reset:
    """A reset that has been worked out, and has changed nothing yet."""

    ingest: str
    before: Checkpoint
    positions: Mapping[str, Position]
    # The topics that were recreated, with their new ids.
    replaced: Mapping[str, str] = field(default_factory=dict)
    # The partitions that are not to go back, even if runners publish more before this is carried out.
    skipping: Collection[str] = ()
    # The partitions whose logs were rewound, with the last position that is still the old log's.
    rewound: Mapping[str, Position] = field(default_factory=dict)
    # The deleted topics that a pattern had matched, with their partitions. The checkpoint forgets them.
    deleted: Mapping[str, Collection[str]] = field(default_factory=dict)

    def effect(self, partition: str) -> Literal["none", "skip", "repeat", "new_topic", "rewound"]:
        before, after = self.before.position(partition), self.positions[partition]
        if _topic_of(partition, self.before.topics) in self.replaced:
            return "new_topic"
        if partition in self.rewound and after >= min(before, self.rewound[partition]):
            return "rewound"
        if after > before:
            return "skip"
        # On a shared stream, what is published above the floor is forgotten too.
        return "repeat" if after < before or partition in self.before.sequences else "none"


async def positions_at(
    start: str | datetime | timedelta, source: Source, description: Description
) -> dict[str, Position]:
    """Per partition, the checkpoint position from which reading begins at `start`."""
    oldest = {partition: extent.oldest for partition, extent in description.partitions.items()}
    if not isinstance(start, str):
        found = await source.locate(resolve(start))
    elif start == "committed":
        found = await source.committed(source.settings[source.subscription_word])
    elif start == "latest":
        found = {partition: extent.end for partition, extent in description.partitions.items()}
    else:
        found = {}
    return {partition: found.get(partition, at) for partition, at in oldest.items()}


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
    await thread.call(check_identity, thread.metastore, ingest, source_identity(source, description))
    await has_moved(thread, ingest, source)
    subscription = _subscription(source, ingest, before)
    deleted = _deleted(source, before, description, topics if partitions or topics else before.topics)
    others = [topic for topic in topics if topic not in deleted]
    chosen = _choose(description, partitions, others) if partitions or others or not topics else set()
    if isinstance(to, tuple):
        if len(chosen) > 1:
            raise ConfigError("a position belongs to one partition: name it with --partition")
        positions = dict.fromkeys(chosen, to)
    else:
        positions = {p: at for p, at in (await positions_at(to, source, description)).items() if p in chosen}
    recreated = await replaced_topics(source, subscription, description)
    replaced = {
        topic: now
        for topic, now in recreated.items()
        if all(p in chosen for p, extent in description.partitions.items() if extent.topic == topic)
    }
    losses = () if recreated else await source.losses(subscription, description)
    for partition in chosen if isinstance(to, tuple) else ():
        # An emptied Pulsar partition ends at its beginning, and only the loss knows how far it had got.
        known = [before.position(partition), *(loss.last for loss in losses if loss.partition == partition)]
        if positions[partition] not in known:
            _check_position(partition, positions[partition], description.partitions[partition].end)
    rewound = _cuts([loss for loss in losses if isinstance(loss, LogRewound) and loss.partition in chosen])
    for partition, cut in rewound.items():
        if positions[partition] == cut:  # Going back with the log is no reason to pass what is unread.
            positions[partition] = min(cut, before.position(partition))
    # The new topic may have fewer partitions, and get the others back one day.
    for partition in before.positions.keys() - description.partitions.keys():
        if _topic_of(partition, before.topics.keys() - {partition}) in replaced:
            positions[partition] = ()
    skipping = {
        p
        for p, extent in description.partitions.items()
        if p in positions
        and extent.topic not in replaced
        and p not in rewound
        and _only_skips(before, p, positions[p], extent.end)
    }
    return Reset(
        ingest=ingest,
        before=before,
        positions=positions,
        replaced=replaced,
        skipping=skipping,
        rewound=rewound,
        deleted=deleted,
    )


async def plan_rewinds(thread: MetastoreThread, ingest: str, rewinds: Sequence[LogRewound]) -> Reset | None:
    """The reset that goes back with these logs. None if there are none, or it has been done."""
    before = await thread.call(thread.metastore.load, ingest)
    if not (cuts := _cuts([each for each in rewinds if each.seen and each.seen.epoch == before.epoch])):
        return None
    positions = {partition: min(cut, before.position(partition)) for partition, cut in cuts.items()}
    return Reset(ingest=ingest, before=before, positions=positions, rewound=cuts)


async def require_safe_beside_runners(thread: MetastoreThread, source: Source, ingest: str) -> None:
    """A reset is safe beside them if the subscription has its default name: the new epoch fences them."""
    runners = await thread.call(thread.metastore.heartbeats.fresh, ingest)
    # The runners know better than a source URL that was typed again.
    said = [runner.figures.get(FIGURES, {}) for runner in runners]
    named = [figures["subscription"] for figures in said if figures.get("is_named")]
    if name := next(iter(named), runners and source.settings[source.subscription_word]):
        raise ConfigError(
            f"the {source.subscription_word} {name!r} was named by you, so its runners could still move it "
            "after a reset. Stop them first; one that was killed counts as running for 10 s."
        )
    if runners and not await source.can_resubscribe_live():
        raise ConfigError(
            f"{source.url} cannot change its {source.subscription_word} while it is being read. Stop the "
            "runners first; one that was killed counts as running for 10 s."
        )


async def carry_out(
    thread: MetastoreThread, source: Source, reset: Reset, *, loss: str | None = None
) -> Checkpoint:
    """With a `loss` it is a runner's own doing, and raises `Conflict` if another was quicker."""
    metastore, ingest = thread.metastore, reset.ingest
    if loss is None:
        await require_safe_beside_runners(thread, source, ingest)
        await require_unchanged(thread, ingest, reset.before)
    old = _subscription(source, ingest, reset.before).name
    is_copy = await thread.call(metastore.homes.adopt, ingest, leaving=old)
    after = await thread.call(
        metastore.reset,
        ingest,
        reset.positions,
        topics=reset.replaced,
        skipping=reset.skipping,
        truncating=reset.rewound,
        forgetting=reset.deleted,
        loss=loss,
        epoch=reset.before.epoch if loss else None,
    )
    subscription = _subscription(source, ingest, after)
    try:
        await (source.subscribe(subscription) if is_copy else source.resubscribe(old, subscription))
        await take_baselines(thread, source, ingest, subscription)
    except HeadraceError as error:
        is_named = source.settings[source.subscription_word] is not None
        raise HeadraceError(
            f"the checkpoint was reset, but the {source.subscription_word} {old!r} could not be "
            f"replaced: {error} "
            + ("Then run this again." if is_named else "Runners make the new one; remove the old by hand.")
        ) from error
    return after


async def take_baselines(
    thread: MetastoreThread, source: Source, ingest: str, subscription: Subscription
) -> None:
    epoch = subscription.checkpoint.epoch
    for partition, found in (await source.baselines(subscription)).items():
        absent = Sequences.of(found.absent)
        await thread.call(
            thread.metastore.set_baseline,
            ingest,
            epoch,
            partition,
            found.mark,
            found.through,
            absent,
            is_renewal=found.is_renewal,
        )


async def require_unchanged(thread: MetastoreThread, ingest: str, before: Checkpoint) -> None:
    """A person may have taken a while to answer."""
    if (await thread.call(thread.metastore.load, ingest)).epoch != before.epoch:
        raise HeadraceError(
            "someone else has just reset this checkpoint, so nothing was changed. Look again."
        )


def _subscription(source: Source, ingest: str, checkpoint: Checkpoint) -> Subscription:
    return Subscription(
        name=source.subscription_name(checkpoint.first_name or ingest, checkpoint.epoch),
        checkpoint=checkpoint,
        max_pipelines=1,
        batch_bytes=LARGEST_BATCH_BYTES,
    )


def _deleted(
    source: Source, before: Checkpoint, description: Description, among: Collection[str]
) -> dict[str, list[str]]:
    if (selection := source.selection) is None:
        return {}
    return {
        topic: [p for p in {*before.positions, *before.marks} if selection.topic_of(p) == topic]
        for topic in deleted_topics(source, before, description.topics)
        if topic in among
    }


def _cuts(rewinds: Sequence[LogRewound]) -> dict[str, Position]:
    return {each.partition: each.last or () for each in rewinds if each.partition}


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
