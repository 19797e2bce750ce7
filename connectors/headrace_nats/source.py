"""nats://host:4222[,host:4222]/STREAM, or tls:// for the same with TLS"""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime

from headrace import (
    Baseline,
    Chunk,
    ConfigError,
    Context,
    Description,
    Extent,
    Option,
    Position,
    RecordsLost,
    Source,
    Subscription,
    Url,
)

from . import sampling
from .connection import Link
from .durable import Durable
from .login import OPTIONS, Login
from .marks import Evidence, find_rewind
from .messages import nanoseconds
from .reader import NatsReader
from .stream import Stream, StreamState
from .subjects import NAME_RULE, is_name, overlap, parse_filter

log = logging.getLogger("headrace")


class NatsSource(Source):
    scheme = "nats"
    ordered = False
    subscription_word = "durable"
    key_word = "subject"
    client_loggers = ("nats",)
    options = (
        Option("subject", "Read only these subjects: orders.*.paid, or several with commas.", parse_filter),
        # After kill -9 of a whole runner, it is the pause.
        Option("ack_wait", "How long the server waits for a silent pipeline.", Option.duration, "5s"),
        Option(
            "delete_skipped",
            "Let start pass messages of a work queue, which deletes them.",
            Option.flag,
            False,
        ),
        *OPTIONS,
    )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.url, self.given_options)  # A copy has connections of its own.

    def __init__(self, url: Url | str, options: Mapping[str, object] | None = None) -> None:
        super().__init__(url, options)
        url = self.url
        if len(self.topics) != 1 or not is_name(self.topics[0]):
            raise ConfigError(
                f"a nats:// URL names one stream, with {NAME_RULE}, as in nats://localhost:4222/ORDERS. "
                "Choose its subjects with subject=."
            )
        if not is_name(self.settings["durable"] or "default"):
            raise ConfigError(f"option durable: a durable's name has {NAME_RULE}")
        self._login = Login(url, self.settings)
        self.request_timeout_s = self._login.timeout_s
        self._stream = self._connect("headrace")

    @property
    def positions_count_records(self) -> bool:
        """Sequences count the messages of every subject."""
        return not self.settings["subject"]

    async def describe(self) -> Description:
        name, state = self._stream.name, await self._stream.state()
        await self._check_filter(state)
        return Description(
            identity={"stream": name, "subject filter": self.settings["subject"] or ">"},
            topics={name: state.created},
            partitions={name: Extent(topic=name, oldest=(state.removed,), end=(state.last,))},
            blind_spots=list(self._blind_spots(state)),
        )

    def overlaps(self, ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
        one, other = (each.get("subject filter", ">").split(",") for each in (ours, theirs))
        return any(overlap(subject, another) for subject in one for another in other)

    async def is_same_topic(self, topic: str, subscription: Subscription) -> bool:
        return await self._durable(subscription.name).is_same_stream(
            subscription.checkpoint, await self._stream.state()
        )

    async def check_start(self, positions: Mapping[str, Position]) -> None:
        name, state = self._stream.name, await self._stream.state()
        if state.retention != "workqueue" or self.settings["start"] in ("earliest", "committed"):
            return
        first, last = await self._stream.next_from(1), positions[name][0]
        if first is None or first > last:
            return
        if not self.settings["delete_skipped"]:
            raise ConfigError(
                f"{name} is a work queue, so starting after sequence {last} deletes its messages from "
                f"{first} to there, unread. Set delete_skipped=true if that is meant, or leave start out."
            )
        log.warning("%s: starting after sequence %d deletes its messages from %d to there", name, last, first)

    async def losses(self, subscription: Subscription, description: Description) -> Sequence[RecordsLost]:
        checkpoint, name = subscription.checkpoint, self._stream.name
        stream, durable = await self._stream.state(), await self._durable(subscription.name).state()
        if rewind := await find_rewind(self._stream, checkpoint, stream, durable.delivered if durable else 0):
            return [rewind]
        # Elsewhere what is gone may be another's, or have been acknowledged since the checkpoint was read.
        is_certain = stream.retention == "limits" and not (
            self._stream.is_filtered(stream) or stream.limits_subjects
        )
        gaps = list(checkpoint.gaps(name, 0, stream.removed)) if is_certain else []
        if not gaps or await self._stream.last_rollup(stream):
            return []
        return [
            RecordsLost.between(name, (gaps[0][0],), (gaps[-1][1],), cause="the stream's limits or a purge")
        ]

    async def baselines(self, subscription: Subscription) -> Mapping[str, Baseline]:
        checkpoint, name = subscription.checkpoint, self._stream.name
        if name in checkpoint.marks:
            return {}
        stream, durable = await self._stream.state(), await self._durable(subscription.name).state()
        floor, since = max(checkpoint.floor(name), 0), (durable and durable.since) or 0
        is_whole = not (self._stream.is_filtered(stream) or stream.limits_subjects)
        stored_ns = await self._stream.stored_at(floor)
        evidence = Evidence(floor, stored_ns, stream.now_ns) if stored_ns else Evidence(0, 0, stream.now_ns)
        # What went before the durable was made was never there to read, unless only a limit can have taken
        # it.
        through = (
            stream.removed
            if not is_whole
            else 0
            if stream.retention == "limits"
            else min(stream.removed, since)
        )
        holes = [n for n in await self._stream.holes(stream) if floor < n <= since] if is_whole else []
        return {name: Baseline(mark=evidence.mark(), through=(through,), absent=holes)}

    async def sample(
        self, after: Mapping[str, Position], most: int, *, wants_schemas: bool
    ) -> Sequence[Chunk]:
        return [await sampling.sample(self._stream, (after[self._stream.name] or (0,))[0], most)]

    async def locate(self, moment: datetime) -> Mapping[str, Position]:
        return {self._stream.name: (await self._stream.last_before(nanoseconds(moment.isoformat())),)}

    async def committed(self, subscription: str) -> Mapping[str, Position]:
        durable = self._durable(subscription)
        if (state := await durable.state()) is None:
            raise ConfigError(f"{durable} does not exist. Check its name, or choose another start.")
        stream = await self._stream.state()
        durable.check(state, stream)
        return {self._stream.name: (max(state.settled, stream.removed),)}

    async def subscribe(self, subscription: Subscription) -> None:
        durable = self._durable(subscription.name)
        state = await durable.ensure(subscription, take_over=self.settings["start"] == "committed")
        await durable.acknowledge_published(state, subscription.checkpoint)

    async def unsubscribe(self, subscription: str) -> None:
        await self._durable(subscription).delete()

    async def resubscribe(self, old: str, new: Subscription) -> None:
        if old == new.name:
            await self._durable(old).rewind(new)
            return
        replaced = await self._durable(old).state()
        if (await self._stream.state()).retention == "workqueue":
            await self.unsubscribe(old)  # It allows one consumer, and keeps its messages without any.
        await self._durable(new.name).ensure(new, replaces=replaced)
        await super().resubscribe(old, new)

    async def can_resubscribe_live(self) -> bool:
        # A pipeline would make the old durable again, and leave no room for the new one.
        return (await self._stream.state()).retention != "workqueue"

    async def lag(self, subscription: Subscription) -> Mapping[str, int] | None:
        durable = self._durable(subscription.name)
        await durable.stream_for(subscription.checkpoint)
        state = await durable.state()
        return None if state is None else {self._stream.name: state.undelivered + state.unacknowledged}

    async def evict(self, subscription: Subscription, consumer: str) -> None:
        durable = self._durable(subscription.name)
        if state := await durable.state():
            await durable.release(state)

    async def close(self) -> None:
        await self._stream.link.close()

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[NatsReader]:
        stream = self._connect(context.consumer)
        durable = Durable(stream, context.subscription.name, ack_wait_s=self.settings["ack_wait"])
        try:
            connection = await stream.link.connection()
            state = await durable.ensure(context.subscription)
            reader = NatsReader(connection, stream, durable, state, context)
            async with reader.running():
                yield reader
        finally:
            await stream.link.close()

    def _connect(self, name: str) -> Stream:
        subjects = self.settings["subject"]
        return Stream(Link(self._login, name), self.topics[0], subjects.split(",") if subjects else ())

    def _durable(self, name: str) -> Durable:
        return Durable(self._stream, name, ack_wait_s=self.settings["ack_wait"])

    async def _check_filter(self, state: StreamState) -> None:
        """The server accepts a mistyped filter, and the floor would then pass every message."""
        taken = state.config.get("subjects")
        if not taken or any(state.config.get(key) for key in ("sources", "subject_transform")):
            return
        for subject in self._stream.subjects:
            alone = Stream(self._stream.link, self._stream.name, [subject])
            if not any(overlap(subject, other) for other in taken) and await alone.next_from(1) is None:
                raise ConfigError(
                    f"the subject {subject!r} matches nothing in {alone.name}, which takes "
                    f"{', '.join(taken)}. Check the spelling."
                )

    def _blind_spots(self, state: StreamState) -> Iterator[str]:
        if self._stream.is_filtered(state) or state.limits_subjects:
            yield (
                "with a subject filter or max_msgs_per_subject, an unread message that is deleted by hand "
                "or by its own TTL goes unnoticed, since gaps are the rule"
            )
