"""The durable pull consumer that all pipelines share.

It is only a cursor: the checkpoint says what is published. So one that is lost is made again just above the
checkpoint's floor, and one that has run ahead is rewound in the same way.
"""

import itertools
import math
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from headrace import RECORD_OVERHEAD_BYTES, Checkpoint, ConfigError, Subscription, TopicReplaced, Unavailable

from .marks import Evidence, find_rewind
from .messages import reply_for
from .stream import NO_STREAM, Refused, Stream, StreamState

ACK, NAK, IN_PROGRESS = b"", b"-NAK", b"+WPI"

_NOT_FOUND, _EXISTS, _GONE, _TOO_MANY_PENDING, _QUEUE_IS_TAKEN = 10014, 10148, 10149, 10121, (10099, 10100)
# In the durable's metadata: whose it is, and the stream's last sequence when it became so.
_EPOCH, _SINCE = "headrace.epoch", "headrace.since"
# Also there, if an interest stream was without it for a time: the last sequence that may have been dropped.
_UNWATCHED = "headrace.unwatched"
# A runner does not know of the others. Pulls bound what a pipeline holds, so room to spare costs nothing.
_RUNNERS = 8
_REPLIES_AT_ONCE = 16_384
# Of messages that others received. Beyond it, `ack_wait` brings them back.
_MOST_ON_BEHALF = 200_000
# If a crash leaves one behind, it keeps the messages for a restart, but not for ever.
_STAND_IN_LIFE_NS = 7 * 86_400 * 10**9


@dataclass(frozen=True, slots=True, kw_only=True)
class DurableState:
    """`ack_floor` and `delivered` are stream sequences; `deliveries` counts repeats too."""

    created: str
    config: Mapping[str, Any]
    ack_floor: int
    delivered: int
    deliveries: int
    unacknowledged: int
    undelivered: int

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "DurableState":
        return cls(
            created=info["created"],
            config=info["config"],
            ack_floor=info["ack_floor"]["stream_seq"],
            delivered=info["delivered"]["stream_seq"],
            deliveries=info["delivered"]["consumer_seq"],
            unacknowledged=info["num_ack_pending"],
            undelivered=info["num_pending"],
        )

    @property
    def settled(self) -> int:
        """Nothing up to here is outstanding. Before a first ack, the ack floor may be short of the start."""
        return self.ack_floor if self.unacknowledged else max(self.ack_floor, self.delivered)

    @property
    def ack_wait_s(self) -> float:
        return int(self.config["ack_wait"]) / 1e9

    def pending_share(self, max_pipelines: int) -> int | None:
        """How many messages one pipeline may leave unacknowledged without starving another."""
        limit = int(self.config.get("max_ack_pending", -1))
        return math.ceil(limit / (_RUNNERS * max_pipelines)) if limit > 0 else None

    @property
    def epoch(self) -> str | None:
        return self._metadata.get(_EPOCH)

    @property
    def since(self) -> int | None:
        """The stream has kept every later message for this durable, unless a limit removed it."""
        return int(self._metadata[_SINCE]) if _SINCE in self._metadata else None

    @property
    def unwatched(self) -> int:
        return int(self._metadata.get(_UNWATCHED, 0))

    def window(self, after: int) -> range:
        """The first sequences above `after` that may be outstanding."""
        return range(after + 1, self.delivered + 1)[: _MOST_ON_BEHALF if self.unacknowledged else 0]

    @property
    def _metadata(self) -> Mapping[str, str]:
        return self.config.get("metadata") or {}


def objections(config: Mapping[str, Any], subjects: Iterable[str], retention: str) -> Iterator[str]:
    """The settings of a consumer that break the guarantee, each with the reason."""
    if config.get("deliver_subject"):
        yield "deliver_subject makes it a push consumer"
    if config["ack_policy"] != "explicit":
        yield f"ack_policy is {config['ack_policy']}, not explicit, so it would pass unpublished messages"
    if config.get("max_deliver", -1) > 0:
        yield f"max_deliver is {config['max_deliver']}, not -1, so it would give up on messages"
    if config.get("backoff"):
        yield "backoff overrides ack_wait"
    if config.get("headers_only"):
        yield "headers_only drops the payloads"
    if config["deliver_policy"] == "last_per_subject":
        yield "deliver_policy is last_per_subject, which skips messages"
    if config.get("priority_groups"):
        yield "priority_groups keeps pipelines from pulling"
    if config.get("inactive_threshold") and retention == "interest":
        yield "inactive_threshold would delete it, and its unread messages with it"
    theirs = {config.get("filter_subject", ""), *(config.get("filter_subjects") or ())} - {""}
    if theirs != set(subjects):
        ours = ",".join(subjects) or "not set"
        yield f"filter_subject is {','.join(sorted(theirs)) or 'not set'}, but the source's subject is {ours}"


class Durable:
    def __init__(self, stream: Stream, name: str, *, ack_wait_s: float) -> None:
        self._stream = stream
        self._ack_wait_ns = round(ack_wait_s * 1e9)
        self.name = name

    def __str__(self) -> str:
        return f"the durable {self.name!r} of {self._stream.name}"

    async def state(self) -> DurableState | None:
        try:
            return DurableState.of(await self._stream.ask("CONSUMER.INFO", self.name))
        except Refused as error:
            if error.code != _NOT_FOUND:
                raise
            return None

    async def stream_for(self, checkpoint: Checkpoint) -> StreamState:
        """The stream's state, provided that it is still the one that `checkpoint` was made for."""
        try:
            state = await self._stream.state()
        except Refused as error:
            if error.code == NO_STREAM:
                raise TopicReplaced.of(self._stream.name, "it has been deleted") from None
            raise
        if not await self.is_same_stream(checkpoint, state):
            raise TopicReplaced.anew(self._stream.name, checkpoint.topics[self._stream.name], state.created)
        return state

    async def is_same_stream(self, checkpoint: Checkpoint, stream: StreamState) -> bool:
        """Up to 2.14.5, a server can give a stream a new creation time when it restarts."""
        times = (checkpoint.topics.get(self._stream.name) or stream.created, stream.created)
        if times[0] == times[1] or times in self._stream.aliases:
            return True
        state, then = await self.state(), Evidence.of(checkpoint, self._stream.name)
        if (state and state.epoch == checkpoint.epoch) or (
            then and await self._stream.stored_at(then.sequence) == then.stored_ns
        ):
            self._stream.aliases.add(times)
        return times in self._stream.aliases

    def check(self, state: DurableState, stream: StreamState) -> None:
        if found := list(objections(state.config, self._stream.subjects, stream.retention)):
            raise ConfigError(
                f"{self} cannot keep the guarantee: {'; '.join(found)}. Change that on it or in the stream's "
                "consumer_limits, or delete it so that Headrace makes its own."
            )

    async def ensure(
        self, subscription: Subscription, *, take_over: bool = False, replaces: DurableState | None = None
    ) -> DurableState:
        """Create or adopt it. `take_over` allows one that has served another checkpoint.

        It `replaces` a durable that has kept the messages until now.
        """
        checkpoint = subscription.checkpoint
        stream, state = await self.stream_for(checkpoint), await self.state()
        # Before anything is acknowledged, which would delete the new log's messages from a work queue.
        if rewind := await find_rewind(self._stream, checkpoint, stream, state.delivered if state else 0):
            raise rewind
        state = state or await self._create(checkpoint, stream)
        self.check(state, stream)
        if state.epoch not in (None, checkpoint.epoch) and not take_over:
            raise ConfigError(
                f"{self} belongs to another checkpoint, and each would take the other's messages. "
                "Name another durable, or delete this one if that checkpoint is gone."
            )
        # Two batches for each pipeline, and one pull.
        records = 3 * math.ceil(subscription.batch_bytes / RECORD_OVERHEAD_BYTES)
        wanted, now = _RUNNERS * subscription.max_pipelines * records, state.config.get("max_ack_pending", -1)
        config = {**state.config, "ack_wait": self._ack_wait_ns}
        if 0 < now < wanted:
            config["max_ack_pending"] = wanted
        if state.epoch != checkpoint.epoch:
            last = (await self.stream_for(checkpoint)).last
            marks = {_EPOCH: checkpoint.epoch, _SINCE: str(last)}
            if stream.retention == "interest" and self._stream.name in checkpoint.marks:
                marks[_UNWATCHED] = str(replaces.unwatched if replaces else last)
            config["metadata"] = (config.get("metadata") or {}) | marks
        return state if config == state.config else await self._update(config)

    async def delete(self) -> None:
        try:
            await self._stream.ask("CONSUMER.DELETE", self.name)
        except Refused as error:
            if error.code != _NOT_FOUND:
                raise

    async def rewind(self, subscription: Subscription) -> None:
        """Make it anew, just above the checkpoint's floor."""
        stream, state = await self.stream_for(subscription.checkpoint), await self.state()
        stand_in = None
        if stream.retention == "interest":
            # It drops a message as soon as no consumer wants it. Another pipeline may be rewinding too.
            stand_in = Durable(self._stream, f"headrace-rewinding-{secrets.token_hex(4)}", ack_wait_s=1)
            await stand_in._create(subscription.checkpoint, stream, inactive_threshold=_STAND_IN_LIFE_NS)
        await self.delete()
        await self.ensure(subscription, replaces=state)
        if stand_in:
            await stand_in.delete()

    async def reply(self, verdict: bytes, replies: Iterable[bytes]) -> None:
        """Give each message this verdict, and return once the durable has dealt with them all."""
        tail, replies = b" %d\r\n%b\r\n" % (len(verdict), verdict), iter(replies)
        while some := list(itertools.islice(replies, _REPLIES_AT_ONCE)):
            connection = await self._stream.link.connection()
            connection.write(b"PUB %b%b" % ((tail + b"PUB ").join(some), tail))
            # The durable takes replies in order and always answers this one. It does not answer an ack for
            # a delivery that it forgot in a crash.
            if await connection.request(some[-1], IN_PROGRESS) is None:
                if await self.state() is None:
                    return
                raise Unavailable(f"{self} does not answer. Check that it has a leader.")

    async def acknowledge_published(self, state: DurableState, checkpoint: Checkpoint) -> None:
        """Acknowledge for pipelines that died between their publish and their ack."""
        stream, after = self._stream.name, state.ack_floor
        # Below the floor lie other filters' messages too, and a work queue deletes whatever is acknowledged.
        if self._stream.subjects and (await self._stream.state()).retention == "workqueue":
            after = max(after, checkpoint.floor(stream))
        published = (number for number in state.window(after) if checkpoint.covers(stream, (number,)))
        await self.reply(ACK, (reply_for(stream, self.name, n, state.deliveries) for n in published))

    async def release(self, state: DurableState) -> None:
        """Have all that is outstanding delivered again, since the server does not say who holds what."""
        stream, window = self._stream.name, state.window(state.ack_floor)
        await self.reply(NAK, (reply_for(stream, self.name, n, state.deliveries) for n in window))

    async def _create(self, checkpoint: Checkpoint, stream: StreamState, **more: object) -> DurableState:
        config = {"durable_name": self.name, "ack_policy": "explicit", "max_deliver": -1, **more}
        if stream.retention == "workqueue":
            config["deliver_policy"] = "all"  # It allows no other.
        else:
            config["deliver_policy"] = "by_start_sequence"
            config["opt_start_seq"] = max(checkpoint.floor(self._stream.name), 0) + 1
        if self._stream.subjects:
            config["filter_subjects"] = list(self._stream.subjects)
        try:
            return await self._put(config, "create")
        except Refused as error:
            if error.code not in (_EXISTS, *_QUEUE_IS_TAKEN):
                raise
            if state := await self.state():
                return state  # Another runner was quicker.
            if error.code == _EXISTS:
                raise Unavailable(f"{self} is being recreated") from None
            raise ConfigError(
                f"the work queue {self._stream.name} has another consumer for these subjects, and allows "
                "only one. Delete it, or take it over with durable=NAME&start=committed."
            ) from None

    async def _update(self, config: dict[str, Any]) -> DurableState:
        try:
            return await self._put(config, "update")
        except Refused as error:
            if error.code == _GONE:
                raise Unavailable(f"{self} is being recreated") from None
            if error.code != _TOO_MANY_PENDING or not (limit := re.search(r"limit of (\d+)", str(error))):
                raise
            if int(limit[1]) >= config["max_ack_pending"]:
                raise
        # The server, the account and the stream may each have a limit, and only one is named at a time.
        return await self._update(config | {"max_ack_pending": int(limit[1])})

    async def _put(self, config: Mapping[str, object], action: str) -> DurableState:
        request = {"stream_name": self._stream.name, "config": config, "action": action}
        return DurableState.of(await self._stream.ask("CONSUMER.CREATE", self.name, **request))
