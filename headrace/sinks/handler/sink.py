"""A user's function as a sink: what it writes, rejects and emits commits together with the checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from headrace.contracts import (
    Batch,
    Changes,
    Emitted,
    Record,
    Reject,
    SinkContext,
    TransactionalSink,
    UserCodeError,
)
from headrace.contracts.retry import TryAgain, describe, leaves
from headrace.integrations.borrowed import Borrowed
from headrace.integrations.link import Link
from headrace.integrations.models import validator
from headrace_checkpoint import (
    Busy,
    ConfigError,
    HeadraceError,
    StoredIngest,
    ThirdPartyUnavailable,
    TransactionEnded,
    Unavailable,
)
from headrace_checkpoint.metastore.emitted import EMITS, EmittedRecords

from .calling import Caller, Handler, HandlerTimeout
from .failures import Failure, Failures

_LABEL = "a handler"


class HandlerSink(TransactionalSink):
    runs_user_code = True

    def __init__(self, handler: Handler, settings: Mapping[str, Any]) -> None:
        self._handler = handler
        self.settings = settings
        self._targets: Sequence[str] = tuple(settings["emit"] or ())

    @property
    def label(self) -> str:
        # With a URL in it, the core takes the destination to lie outside the database, and so stops a copy.
        topics = ", ".join(map(str, (self.settings["emit"] or {}).values()))
        return f"{_LABEL} {EMITS} {topics}" if topics else _LABEL

    def configure(self, topics: Sequence[str], metastore: str | None) -> str:
        if metastore is None:
            raise ConfigError("a handler needs metastore=, the URL of the database that it writes to")
        return metastore

    def open(self, context: SinkContext) -> None:
        self._database = context.metastore.database
        self._outbox = EmittedRecords(self._database, context.ingest)
        self._caller = Caller(self._handler, self._database, self.settings["handler_timeout"])
        self._failures = Failures(self.settings)
        self._validate = validator(self.settings["model"]) if self.settings["model"] else None
        self._emitted: list[Emitted] = []
        self._most_per_call: int | None = None
        self._is_interrupted = self._has_deferred_constraints = False

    @property
    def task(self) -> Any:
        return self._caller.calls.task

    def writers(self, known: Sequence[StoredIngest]) -> Sequence[StoredIngest]:
        return ()  # Two handlers may do different things with one record.

    def follows(self, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        return own.identity.get("destination", "").startswith(_LABEL)

    def attach(self, ingest: StoredIngest) -> None:
        if not self._targets and ingest.identity.get("destination", _LABEL) == _LABEL:
            return
        with self._database.transaction(read_only=True):
            queues = self._outbox.queues()
        for queue in queues:
            if queue.relayed < queue.stored and queue.target not in self._targets:
                raise ConfigError(
                    f"the outbox still holds records for {queue.target!r}, and emit has no topic of that "
                    "name. Put it back until they are sent."
                )

    def prepare(self, changes: Changes) -> None:
        causes = {}
        if settled := self._failures.settled:
            causes = {
                n: settled[r.id]
                for n, r in zip(changes.numbers, changes.records, strict=True)
                if r.id in settled
            }
        if validate := self._validate:
            for number, record in zip(changes.numbers, changes.records, strict=True):
                try:
                    record.value = validate(record.value)
                except Reject as reject:
                    causes.setdefault(number, str(reject))
                except Exception as error:  # A validator of the user's that did not expect this value.
                    causes.setdefault(number, f"validating it raised {describe(error)}")
        changes.reject(causes)
        if isinstance(self._database, Borrowed):
            self._database.keeps_isolation = True

    def begin(self, changes: Changes) -> None:
        self._emitted = []
        self._failures.begin()
        self.check_outbox()
        self._has_deferred_constraints = (
            self.settings["on_error"] == "dead_letter"
            and self._database.dialect == "postgresql"
            and bool(self._database.rows("SELECT 1 FROM pg_trigger WHERE tgdeferrable LIMIT 1"))
        )

    def check_outbox(self) -> None:
        if self._targets:
            unsent = sum(queue.stored - queue.relayed for queue in self._outbox.queues())
            if unsent >= self.settings["max_outbox"]:
                raise ThirdPartyUnavailable(
                    "the emitted records' broker", f"the outbox holds {unsent:,} records, and so is full"
                )

    def write(self, changes: Changes, connection: Any) -> int:
        emitted: list[Emitted] = []
        with connection.attempt() if isinstance(connection, Link) else nullcontext():
            for start, stop in self._calls(changes.numbers):
                batch = Batch(records := changes.records[start:stop], targets=self._targets)
                try:
                    self._caller.call(batch, connection)
                    self._check_deferred_constraints()
                except (Exception, SystemExit) as error:
                    is_alone = changes.numbers[start] == changes.numbers[stop - 1]
                    outcome = self._outcome(error, records, is_alone=is_alone)
                    if isinstance(outcome, Reject):
                        ids = [record.id for record in records]
                        suspect = (
                            ids.index(batch.current.id) if batch.current and batch.current.id in ids else None
                        )
                        outcome.index = None if suspect is None else start + suspect
                    if outcome is error:
                        raise
                    raise outcome from error
                _note_rejected(batch.rejected, changes)
                emitted += batch.emitted
        self._emitted += emitted
        self._failures.note_success()
        return len(changes) - (
            sum(number in changes.causes for number in changes.numbers) if changes.causes else 0
        )

    def blame(self, reject: Reject, changes: Changes) -> str:
        return (
            self._failures.blame(reject, changes.records[0]) if isinstance(reject, Failure) else str(reject)
        )

    def finish(self) -> None:
        self._failures.finish()
        emitted, self._emitted = self._emitted, []
        self.store_emitted(emitted)

    def store_emitted(self, emitted: Sequence[Emitted]) -> None:
        self._outbox.add(emitted)

    def release(self) -> None:
        self._failures.forget()
        self._most_per_call = None

    def overdue(self) -> HeadraceError | None:
        return self._caller.overdue()

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._caller.calls.cancel()

    def _calls(self, numbers: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The rows of each call. Those of one record stay together."""
        start = 0
        while start < len(numbers):
            stop = min(start + (self._most_per_call or len(numbers)), len(numbers))
            while stop < len(numbers) and numbers[stop] == numbers[stop - 1]:
                stop += 1
            yield start, stop
            start = stop

    def _check_deferred_constraints(self) -> None:
        """They would otherwise fail at the commit, where no record can be blamed. Django's keys are such."""
        if self._has_deferred_constraints:
            self._database.run("SAVEPOINT headrace_deferred")
            self._database.run("SET CONSTRAINTS ALL IMMEDIATE")
            self._database.run("ROLLBACK TO headrace_deferred")
            self._database.run("RELEASE headrace_deferred")

    def _outcome(self, error: BaseException, records: Sequence[Record], *, is_alone: bool) -> BaseException:
        database = self._database
        if self._is_interrupted:
            return Unavailable("the pipeline has ended")
        for leaf in leaves(error):
            # These are faults of the program, which no record is to be blamed for.
            if isinstance(leaf, UserCodeError | ConfigError | TransactionEnded | Busy):
                return leaf
            if (
                found := database.outage(leaf)
                or database.outage(leaf.__cause__ or leaf)
                or database.misuse(leaf)
            ):
                return found
        has_ended = isinstance(error, HandlerTimeout) or database.has_rolled_back()
        if has_ended and not is_alone:
            # With no transaction left to search in, the next one makes smaller calls.
            self._most_per_call = len(records) // 2
            return TryAgain.after(0, f"the handler raised {describe(error)}; trying fewer records at a time")
        outcome = self._failures.judge(error, records, is_alone=is_alone)
        if has_ended and isinstance(outcome, Reject):
            cause = self.blame(outcome, Changes(rows=list(records)))
            self._failures.settled[records[0].id] = cause
            return TryAgain.after(0, cause)
        if isinstance(outcome, Failure):
            self._failures.note_search(outcome, records[0])
        return outcome


def _note_rejected(rejected: Mapping[str, str], changes: Changes) -> None:
    if not rejected:
        return
    rows = list(zip(changes.numbers, changes.records, strict=True))
    causes = {number: rejected[record.id] for number, record in rows if record.id in rejected}
    for index, (number, record) in enumerate(rows):
        if number in causes and record.id not in rejected:
            # A transform made several of one record. Its letter stands for all, so none may be stored.
            raise Reject(causes[number], index)
    changes.causes |= causes
