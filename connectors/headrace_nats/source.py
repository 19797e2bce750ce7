"""nats://host:4222[,host:4222]/STREAM"""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime

from headrace import (
    Chunk,
    ConfigError,
    Context,
    Description,
    Extent,
    Option,
    Position,
    Source,
    Subscription,
    Url,
)

from . import sampling
from .connection import Link
from .durable import Durable
from .login import OPTIONS, Login
from .reader import NatsReader
from .stream import Stream, StreamState
from .subjects import NAME_RULE, is_name, overlap, parse_filter


class NatsSource(Source):
    ordered = False
    subscription_word = "durable"
    client_loggers = ("nats",)
    options = (
        Option("subject", "Read only these subjects: orders.*.paid, or several with commas.", parse_filter),
        # After kill -9 of a whole runner, it is the pause.
        Option("ack_wait", "How long the server waits for a silent pipeline.", Option.duration, "5s"),
        *OPTIONS,
    )

    def __init__(self, url: Url, options: Mapping[str, object]) -> None:
        super().__init__(url, options)
        if len(self.topics) != 1 or not is_name(self.topics[0]):
            raise ConfigError(
                f"a nats:// URL names one stream, with {NAME_RULE}, as in nats://localhost:4222/ORDERS. "
                "Choose its subjects with subject=."
            )
        if not is_name(self.settings["durable"] or "default"):
            raise ConfigError(f"option durable: a durable's name has {NAME_RULE}")
        self._login = Login(url, self.settings)
        self._stream = self._connect("headrace")

    async def describe(self) -> Description:
        name, state = self._stream.name, await self._stream.state()
        await self._check_filter(state)
        return Description(
            identity={"stream": name, "subject filter": self.settings["subject"] or ">"},
            topics={name: state.created},
            partitions={name: Extent(topic=name, oldest=(state.removed,), end=(state.last,))},
            blind_spots=list(self._blind_spots(state)),
        )

    async def sample(
        self, after: Mapping[str, Position], most: int, *, wants_schemas: bool
    ) -> Sequence[Chunk]:
        return [await sampling.sample(self._stream, (after[self._stream.name] or (0,))[0], most)]

    async def locate(self, moment: datetime) -> Mapping[str, Position]:
        return {self._stream.name: (await self._stream.last_before(moment),)}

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
        if (await self._stream.state()).retention == "workqueue":
            await self.unsubscribe(old)  # It allows one consumer, and keeps its messages without any.
        await super().resubscribe(old, new)

    async def can_resubscribe_live(self) -> bool:
        # A pipeline would make the old durable again, and leave no room for the new one.
        return (await self._stream.state()).retention != "workqueue"

    async def lag(self, subscription: Subscription) -> Mapping[str, int] | None:
        await self._stream.state_for(subscription.checkpoint)
        state = await self._durable(subscription.name).state()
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
        if self._stream.subjects:
            yield "with a subject filter, messages that the stream removes before they are read go unnoticed"
        elif state.limits_subjects:
            yield "with max_msgs_per_subject, messages that are removed before they are read go unnoticed"
        if state.retention == "interest":
            yield "an interest stream drops unread messages, unnoticed, if the durable is deleted"
