"""What a connector implements. Batching, retries, trimming and draining are the core's job.

Every method raises `Unavailable` when a retry can help, `ConfigError` for a wrong name or credential, and a
`SourceChanged` when the broker no longer has what the checkpoint points at. None waits for ever on a broker
that is down, and none blocks the event loop.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

from headrace_checkpoint import Checkpoint, ConfigError, Mark, Position, format_position

from .errors import RecordsLost
from .options import Option, read_options, resolve, spell, text, when
from .records import Chunk
from .topics import TopicSelection, names_in
from .urls import Url


@dataclass(frozen=True, slots=True, kw_only=True)
class Extent:
    """What a partition holds, as the checkpoint positions that cover none of it and all of it."""

    topic: str
    oldest: Position
    end: Position


@dataclass(frozen=True, slots=True, kw_only=True)
class Description:
    """A source as it is now.

    `identity` holds what must never change under one checkpoint, such as the cluster's id or a filter, and no
    address or secret. `topics` maps each topic to an id that changes if it is recreated, or to "" if the
    broker gives none. A partition's name starts with its topic's. `blind_spots` are sentences for
    the user on what this source cannot detect.
    """

    identity: Mapping[str, str]
    topics: Mapping[str, str]
    partitions: Mapping[str, Extent]
    blind_spots: Sequence[str] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Baseline:
    """A partition as it is when an ingest begins to watch it for losses.

    Up to `through`, and on a shared stream at the sequences in `absent`, there was no record to read by then.
    A mark that `is_renewal` replaces one of the same position.
    """

    mark: Mark
    through: Position = ()
    absent: Collection[int] = ()
    is_renewal: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Subscription:
    """The group, subscription or durable that the pipelines of an ingest share.

    `checkpoint` is as it was stored a moment ago. Each of up to `max_pipelines` holds two batches at most,
    of about `batch_bytes` each, with `RECORD_OVERHEAD_BYTES` counted for every record. With a sink that
    holds batches, it leaves more unacknowledged: see `Reader.max_unacknowledged`.

    A sink that `needs_deletes` keeps one row for a key, so a delete that compaction removes unread is a loss.
    """

    name: str
    checkpoint: Checkpoint
    max_pipelines: int
    batch_bytes: int
    needs_deletes: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """What a reader is opened with. `reload` reads the stored checkpoint anew; let its errors through."""

    subscription: Subscription
    consumer: str
    reload: Callable[[], Awaitable[Checkpoint]]
    wants_schemas: bool = False  # Of a source that `offers_schemas`: fill in each `Envelope.schema`.
    skips_losses: bool = False  # The ingest will go on after a loss, so do not pause while one is in doubt.


class Reader(ABC):
    """One pipeline's consumer."""

    # If the broker stops delivering to those who do not acknowledge: this reader's share of that limit.
    max_unacknowledged: int | None = None
    # False if a chunk's `messages` do not hold its payloads, and `ack` may get None in place of each.
    ack_needs_payloads = True

    @abstractmethod
    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        """Return records as soon as there are any, about `max_bytes` at most, or none after `timeout_s`.

        Count `RECORD_OVERHEAD_BYTES` for each record beside its payload, key and headers.

        It may repeat records but must never skip one: on an ordered partition, each record either follows
        one that this reader returned, or follows a position of a checkpoint that it was given. After an
        error or a cancellation it is not called again, though `ack` may be.
        """

    async def finish(self) -> Sequence[Chunk]:
        """When a drain has cancelled `read`: what has been fetched already, to be published as well.

        For a broker that would otherwise count it as outstanding, and deliver it twice.
        """
        return ()

    @abstractmethod
    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        """Tell the broker that `checkpoint` is durable. Idempotent, and may overlap `read`.

        `chunks` are exactly those that `read` returned, repeats included, and the checkpoint covers them all.
        A sink such as Parquet holds many batches for one publish. On an ordered source, the highest record of
        each partition then stands for the rest.
        """


def _start(value: object) -> str | datetime | timedelta:
    if (word := str(value).strip().lower()) in ("earliest", "latest", "committed"):
        return word
    try:
        return when(value)
    except ValueError as error:
        raise ValueError(f"earliest, latest, committed or {error}") from None


START = Option(
    "start",
    "Where a new checkpoint begins: earliest, latest, a time, a date (midnight UTC), a time ago such as -1h, "
    "or committed.",
    _start,
    "earliest",
)
END = Option("end", "Store only the records before this time, date or time ago, and then end.", when)


def check_order(start: str | datetime | timedelta, end: datetime | timedelta, now: datetime) -> None:
    """Raise `ConfigError` if no record could lie between the two."""
    if start == "latest" or (not isinstance(start, str) and resolve(end, now) <= resolve(start, now)):
        raise ConfigError(
            f"end={spell(end)} is not after start={spell(start)}, so no record lies between them. The end is "
            "left out: for one day, give the next day as the end."
        )


class Source(ABC):
    """One source URL. It never joins the subscription, and its constructor does no I/O.

    One that is passed to `Ingest` as an object is copied, shallowly or by pickle, for each of its users.
    """

    # If the connector is registered under several URL schemes: the one that stands for them all.
    scheme: ClassVar[str | None] = None
    # False for a shared stream, whose pipelines each get scattered positions of one integer.
    ordered: bool = True
    # What this broker's users call a subscription; also the name of the option that sets it.
    subscription_word: ClassVar[str] = "subscription"
    # What they call a record's key. By any other word than this, a routing template can use it.
    key_word: ClassVar[str] = "key"
    # Whether the broker keeps the schema that each record was written with.
    offers_schemas: ClassVar[bool] = False
    # Whether its readers spread the partitions among themselves by load.
    places_by_load: ClassVar[bool] = False
    options: ClassVar[Sequence[Option]] = ()
    # Loggers that repeat, many times a second, what the core reports once. The command turns them down.
    client_loggers: ClassVar[Sequence[str]] = ()
    # How long it waits for one answer. The core allows a start a few times as long.
    request_timeout_s: float = 4.0
    # Set by a connector that follows the topics that match a name with `*`. It also needs `list_topics`.
    selection: TopicSelection | None = None

    def __init__(self, url: Url | str, options: Mapping[str, object] | None = None) -> None:
        self.url = url = Url.parse(url) if isinstance(url, str) else url
        self.given_options = options = options or {}
        self.settings: Mapping[str, Any] = read_options(
            self.all_options(), {**options, **url.query}, of=f"a {url.scheme}:// source"
        )
        if self.settings["start"] == "committed" and not self.settings[self.subscription_word]:
            word = self.subscription_word
            raise ConfigError(f"start=committed takes over from an existing {word}: name it with {word}=")

    @classmethod
    def all_options(cls) -> list[Option]:
        word = cls.subscription_word
        return [
            START,
            END,
            Option(
                word, f"The {word}'s name, which no one else may use. By default Headrace makes one.", text
            ),
            Option("consumer_name", "What the pipelines' consumer names start with.", text),
            *cls.options,
        ]

    @property
    def topics(self) -> Sequence[str]:
        """The topics or streams by the names that a person would use: one may become a table's name.

        A name with `*` is a pattern, which stands for any number of topics.
        """
        return names_in(self.url.path)

    @property
    def positions_count_records(self) -> bool:
        """Whether two positions of one number each differ by about the records between them."""
        return True

    def subscription_name(self, ingest: str, epoch: str) -> str:
        """The default ends in the epoch, so that no zombie or namesake can move this checkpoint's cursor."""
        explicit: str | None = self.settings[self.subscription_word]
        return explicit or f"headrace-{re.sub(r'[^A-Za-z0-9_-]', '_', ingest)[:64]}-{epoch}"

    @abstractmethod
    async def describe(self) -> Description:
        """Look at the broker and change nothing. A missing topic is a `ConfigError`."""

    @abstractmethod
    def open(self, context: Context) -> AbstractAsyncContextManager[Reader]:
        """Join the subscription. Leaving releases what is unacknowledged, and never deletes anything."""

    async def list_topics(self) -> Collection[str]:
        """The topics that exist where the selection's patterns may match. Asked often, so keep it cheap."""
        return ()

    async def losses(self, subscription: Subscription, description: Description) -> Sequence[RecordsLost]:
        """The losses that can be seen without joining the subscription. Changes nothing.

        A log that was rewound must be among them, as a `LogRewound`. No remedy may drop a record that exists.
        """
        checkpoint = subscription.checkpoint
        return [
            RecordsLost(
                f"the records of {partition} after {format_position(at) or 'its beginning'}, up to "
                f"{format_position(extent.oldest)}, were removed before they were read. Backfill them from "
                "their origin if you can.",
                partition=partition,
                last=extent.oldest,
            )
            for partition, extent in description.partitions.items()
            # On a shared stream, what was removed may never have been ours.
            if self.ordered and extent.topic in checkpoint.topics
            if (at := checkpoint.position(partition)) < extent.oldest
        ]

    async def baselines(self, subscription: Subscription) -> Mapping[str, Baseline]:
        """Just after `subscribe`: one for each partition whose checkpoint has no mark, if it can have one."""
        return {}

    def overlaps(self, ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
        """Whether sources of these two identities read any of the same records of a topic that both name."""
        return all(theirs.get(key, value) == value for key, value in ours.items())

    async def is_same_topic(self, topic: str, subscription: Subscription) -> bool:
        """Whether a topic whose id is not the checkpoint's is provably the same one all the same."""
        return False

    async def check_start(self, positions: Mapping[str, Position]) -> None:
        """Before a checkpoint is created at these positions: raise `ConfigError` if that would do harm."""
        return

    async def probe(self) -> str | None:
        """For `check`, which must change nothing: a sentence on why `describe` could, if it could.

        Neither that nor `sample` is then called, so first reach the broker as far as is harmless.
        """
        return None

    async def sample(
        self, after: Mapping[str, Position], most: int, *, wants_schemas: bool
    ) -> Sequence[Chunk] | None:
        """Up to `most` records from about these positions on; each of these partitions ends beyond its own.

        It joins no subscription, acknowledges nothing and leaves nothing behind. None if that cannot be.
        """
        return None

    async def locate(self, moment: datetime) -> Mapping[str, Position]:
        """Per partition, the position that covers everything sent before `moment`."""
        raise ConfigError(
            f"a {self.url.scheme}:// source cannot start at a time, nor end at one; use earliest or latest"
        )

    async def committed(self, subscription: str) -> Mapping[str, Position]:
        """Per partition, the position that an existing subscription has acknowledged."""
        raise ConfigError(f"a {self.url.scheme}:// source has no committed positions; use earliest or latest")

    async def subscribe(self, subscription: Subscription) -> None:
        """Make sure that the subscription exists, is safe to use, and has acknowledged its checkpoint.

        Called before a runner starts pipelines and after its last has drained, perhaps beside other runners.
        """
        return

    async def unsubscribe(self, subscription: str) -> None:
        """Delete the subscription, and whatever else the connector keeps for it, if it exists."""
        return

    async def resubscribe(self, old: str, new: Subscription) -> None:
        """After a reset, replace a subscription by one at the new checkpoint. Its name may be the same."""
        if old == new.name:
            await self.unsubscribe(old)
        # The new one first where it can be, so that the broker never sees the records as unwanted.
        await self.subscribe(new)
        if old != new.name:
            await self.unsubscribe(old)

    async def can_resubscribe_live(self) -> bool:
        """False if `resubscribe` would clash with pipelines that still read, even under another name."""
        return True

    async def lag(self, subscription: Subscription) -> Mapping[str, int] | None:
        """Per partition, how many records the checkpoint does not cover; None if the broker cannot say."""
        return None

    async def evict(self, subscription: Subscription, consumer: str) -> None:
        """Free a dead pipeline's partitions or messages at once, rather than after a time-out."""
        return

    async def close(self) -> None:
        """Release connections. The source may be used again afterwards."""
        return
