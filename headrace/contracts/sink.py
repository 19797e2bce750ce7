"""What a sink implements. The transaction, the checkpoint, dead letters and recovery are the core's job.

Sinks are synchronous, and run on their pipeline's own thread. A method raises `Unavailable` when a retry can
help, and `ConfigError` for a wrong name or credential.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from headrace_checkpoint import ConfigError, HeadraceError, Metastore, StoredIngest
from headrace_checkpoint.metastore.bindings import has_published

from .changes import Changes, Encoding
from .columns import Column
from .errors import Reject
from .options import Option, duration, read_options
from .records import Record
from .urls import Url

REFUSED = "the database refused it"
COMMIT_INTERVAL = Option("commit_interval", "Publish this long after the first record.", duration, "60s")


@dataclass(frozen=True, slots=True, kw_only=True)
class SinkContext:
    """What a sink is opened with. `metastore` is the connection of its pipeline."""

    ingest: str
    metastore: Metastore

    def has_published(self) -> bool:
        """Whether the checkpoint counts any record as stored in the destination. Call it outside `write`."""
        if not self.metastore.is_installed():
            return False
        with self.metastore.database.transaction(read_only=True):
            return has_published(self.metastore.database, self.ingest)


class Sink:
    """What both kinds of sink share. Subclass `TransactionalSink` or `StagedSink`.

    The constructor does no I/O. Each pipeline gets a shallow or a pickled copy, and calls `open` on it.
    """

    options: ClassVar[Sequence[Option]] = ()
    url: Url | None = None
    settings: Mapping[str, Any] = {}
    # The ingest's name, unless the user gives one.
    default_name: str | None = None
    # The fields of the key, if a record replaces the earlier ones with its key. See
    # `schema.keys.KEY_OPTIONS`.
    key: tuple[str, ...] = ()
    # A `headrace.schema.SchemaStore`, set by `open` if the sink wants typed rows and not records.
    schema_store: Any = None
    # The asyncio task that runs the user's code for it just now, for the log to say where that is stuck.
    task: Any = None

    def __init__(self, url: Url | None = None, options: Mapping[str, object] | None = None) -> None:
        self.url = url
        given = {**(options or {}), **(url.query if url else {})}
        self.settings = read_options(
            self.all_options(), given, of=f"a {url.scheme}:// sink" if url else "a sink"
        )

    @classmethod
    def all_options(cls) -> list[Option]:
        return list(cls.options)

    @property
    def label(self) -> str:
        """Names the destination in the ingest's identity and in logs, so it holds no secret."""
        return str(self.url or type(self).__name__)

    def keyed_as(self) -> str:
        """The name that its keys' versions have in the metastore, whichever ingest stores into it."""
        return self.label

    def configure(self, topics: Sequence[str], metastore: str | None) -> str:
        """Take in the source's topics and the `metastore` option, and return the metastore's URL."""
        if metastore is None:
            raise ConfigError(f"{self.label} needs metastore=, the URL of a database for its checkpoint")
        return metastore

    def open(self, context: SinkContext) -> None:
        """Set up what one pipeline needs. It runs on the event loop, so connect on first use."""
        return

    def check(self) -> None:
        """Raise `ConfigError` if no record could ever be stored, or `DestinationChanged`. Change nothing."""
        return

    def create(self) -> None:
        """Make the place that the metastore is to be in, if that is the sink's to make."""
        return

    def attach(self, ingest: StoredIngest) -> None:
        """At each start, once the checkpoint exists: record the destination's identity."""
        return

    def writers(self, known: Sequence[StoredIngest]) -> Sequence[StoredIngest]:
        """The ingests that store into this very destination. `known` are those of this metastore."""
        return [ingest for ingest in known if ingest.identity.get("destination") == self.label]

    def follows(self, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        """Whether this is the destination that an ingest knew under another label."""
        return False

    def encoding(self, columns: Sequence[Column]) -> Encoding | None:
        """The form in which `write_stream` or the buffer's `add` takes `Changes.encoded`, if it does."""
        return None

    def local_part(self) -> str | None:
        """Describe any part that only this machine can reach, such as "a local folder"."""
        return None

    def overdue(self) -> HeadraceError | None:
        """From the event loop: the error that ends the pipeline, if a call has overrun its time."""
        return None

    def interrupt(self) -> None:
        """From the event loop: the pipeline has given up, so cut short what can be. Does not block."""
        return

    def close(self) -> None:
        """Release what `open` and later calls have taken. It is not called after a kill."""
        return


class TransactionalSink(Sink, ABC):
    """A store in the metastore's own database, whose writes commit together with the checkpoint."""

    # Whether `write` is kept from ending the transaction, which costs a little for each statement.
    is_guarded: ClassVar[bool] = True
    # Whether `write` may alter the records. Those that it is given again are then decoded again.
    runs_user_code: ClassVar[bool] = False
    # Whether `write` knows `Key.moved_from` and `CarriedOver`.
    moves_rows: ClassVar[bool] = False

    @abstractmethod
    def write(self, changes: Changes, connection: Any) -> int | None:
        """Write through the sqlite3 or psycopg connection. Return how many rows it stored, if not all.

        Raise `Reject` if a row is at fault. The call is then rolled back and repeated with parts of the
        changes, until each bad record is alone and becomes a dead letter. Or leave a record out, and put its
        number and the cause in `changes.causes`.
        """

    def prepare(self, changes: Changes) -> None:
        """As soon as they are decoded: convert the records, or `reject` some of them."""
        return

    def blame(self, reject: Reject, changes: Changes) -> str:
        """The cause for the dead letter of a record that `write` has rejected alone. Or raise, to stop."""
        return f"{REFUSED}: {reject}"

    def finish(self) -> None:
        """Once in each transaction, after its last `write`."""
        return

    def release(self) -> None:
        """The batch is published or given up: forget what was kept across its transactions."""
        return

    def begin(self, changes: Changes) -> None:
        """Once in each transaction, before any `write`: take locks that must outlast a rejected one."""
        return

    def can_stream(self) -> bool:
        """Whether to try `write_stream`. Only for a sink with a schema store."""
        return False

    def write_stream(self, empty: Changes, slices: Iterable[Changes]) -> int:
        """Write each slice as soon as it is decoded. All have the schema and the columns of `empty`.

        After `Reject` or `FastPathMiss` the transaction is rolled back, and the batch goes to `write`.
        """
        raise NotImplementedError

    def dry_run(self) -> AbstractContextManager[None] | None:
        """For `headrace check`: a scope in which writing leaves no trace, if the sink has one."""
        return None


class Buffer:
    """The changes that a staged sink holds for its next publish. This one keeps them in memory."""

    # It is published when its records' payloads reach this.
    most_payload_bytes: float = 32 << 20
    # Where the core may keep temporary files for it. None is the system's temporary folder.
    scratch_folder: Path | None = None

    def __init__(self) -> None:
        self.rows = 0
        self._parts: list[tuple[int, Changes]] = []

    @property
    def changes(self) -> list[Changes]:
        return [part for _, part in self._parts]

    @property
    def records(self) -> list[Record]:
        return [record for part in self.changes for record in part.records]

    def add(self, batch: Iterable[Changes], first: int) -> None:
        """Take all slices of a batch, or none if that raises. Its record 0 is the buffer's record `first`.

        `Changes.reject` here makes dead letters. After it has altered the schema, it may raise
        `FastPathMiss`.
        """
        parts = [(first, part) for part in batch]
        self._parts += parts
        self.rows += sum(len(part) for _, part in parts)

    def keep(self, wanted: bytes) -> None:
        """Drop the rows of each record whose byte is 0. Another pipeline has published them."""
        for first, part in self._parts:
            part.reject({number: "" for number in part.numbers if not wanted[first + number]})
        self.rows = sum(map(len, self.changes))

    def is_full(self) -> bool:
        return False

    def memory_bytes(self) -> int | None:
        """For a routed ingest, which bounds all its buffers together. None means as much as its payloads."""
        return None

    def spill(self) -> None:
        """Move what it can from memory to disk. Unless that frees enough, the routes are published early."""
        return

    def close(self) -> None:
        self._parts = []


class Stage(NamedTuple):
    """A stage that is published. `manifest` is what `StagedSink.stage` returned for it.

    `number` counts the destination's stages from 1, without gaps. If it `is_retry`, an earlier `commit` of it
    has begun, and may have done all or part of its work.
    """

    name: str
    number: int
    manifest: Any
    is_retry: bool


Occasion: TypeAlias = Literal["routine", "shutdown", "request"]


@dataclass(slots=True)
class Compaction:
    """One call of `StagedSink.compact`: every few seconds, after the drain, or from `headrace compact`.

    Call `may_go_on` before any work, and every second or so during it. It is False once the time is up, or if
    another runner is at work on the destination. Count in the other fields what was done to its files.
    """

    occasion: Occasion
    may_go_on: Callable[[], bool]
    merged: int = 0
    written: int = 0
    deleted: int = 0


class StagedSink(Sink, ABC):
    """Any other store. Changes are staged out of sight, published with the checkpoint, and then committed.

    Any pipeline of the ingest, in any process, may commit or discard what another has staged.
    """

    @classmethod
    def all_options(cls) -> list[Option]:
        return [COMMIT_INTERVAL, *cls.options]

    @property
    @abstractmethod
    def label(self) -> str:
        """A URL, with no secret, that differs for each destination.

        Sinks with one label share their stages.
        """

    @abstractmethod
    def stage(self, name: str, buffer: Buffer) -> Any:
        """Durably write the buffer where no reader looks, under a name that is never used again.

        What it returns must be JSON, and comes back as `Stage.manifest`.
        """

    @abstractmethod
    def commit(self, stage: Stage) -> None:
        """Durably show a stage to readers. Stages come in order, and a repeat must change nothing.

        Two pipelines may be in it for one stage at once, and the one that `is_retry` may be the quicker.
        """

    @abstractmethod
    def discard(self, name: str) -> None:
        """Delete whatever there is of a stage that will never be published. It may be repeated."""

    def confirm(self, buffer: Buffer) -> bool:
        """In the transaction that publishes the buffer's stage. If False, it is staged again."""
        return True

    def last_committed(self) -> int | None:
        """For a store that cannot repeat a commit: the number of the last stage that it holds, or 0."""
        return None

    def open_buffer(self) -> Buffer:
        """Override it to hold changes in another form, such as growing files, or to reject some."""
        return Buffer()

    def preview(self, changes: Changes) -> None:
        """For `headrace check`: reject what the buffer would, and change nothing."""
        return

    def compact(self, run: Compaction) -> None:
        """Tidy the destination, and change no row. It is called on a copy of the sink that no pipeline uses.

        It may be killed at any moment, and a frozen one may wake up beside another.
        """
        return
