"""Decides what follows when a handler raises: another try, a search for the record, or a stop.

A record is blamed only when it has failed alone. A passing error is first retried for the whole batch, and
then for each record that still fails alone.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.contracts import Record, Reject, Retry, UserCodeError
from headrace.contracts.retry import TryAgain, describe, leaves
from headrace_checkpoint import ThirdPartyUnavailable, format_position

_WHOLE_BATCH = ""


class Failure(Reject):
    """The handler raised `error`. If it `stops`, the record that is found stops the ingest."""

    def __init__(self, error: BaseException, cause: str, *, stops: bool) -> None:
        super().__init__(cause)
        self.error = error
        self.stops = stops


class Failures:
    """Those of one pipeline."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._stops = settings["on_error"] == "stop"
        self._retry: Retry = settings["retry"] or Retry()
        self._most_in_a_row: float = settings["max_failures"]
        # By id, and for one batch. They outlast its transactions, so that each retry gets further.
        self._tries: Counter[str] = Counter()
        self.settled: dict[str, str] = {}
        self._in_a_row: set[str] = set()
        self._unexplained: tuple[Failure, Record] | None = None

    def begin(self) -> None:
        self._unexplained = None

    def judge(self, error: BaseException, records: Sequence[Record], *, is_alone: bool) -> Exception:
        """What to raise for an error of a call with these records."""
        if all(isinstance(leaf, Reject) for leaf in leaves(error)):
            return Reject(str(next(leaves(error))) or "the handler rejected it")
        cause, stops = f"the handler raised {describe(error)}", self._stops
        if (attempts := self._retry.attempts_for(error)) is None:
            return ThirdPartyUnavailable("what the handler needs", str(next(leaves(error))) or cause)
        if attempts:
            self._tries[key := records[0].id if is_alone else _WHOLE_BATCH] += 1
            if self._tries[key] < attempts:
                return TryAgain.after(self._retry.wait_s(self._tries[key]), cause)
            cause, stops = f"{cause}, in {attempts} attempts", self._retry.then == "stop"
            if stops:  # Calling it with every part of the batch would only load a service that is down.
                return self._stop(cause, records[0], is_alone=is_alone)
        return Failure(error, cause, stops=stops)

    def note_search(self, failure: Failure, first: Record) -> None:
        if failure.stops and self._unexplained is None:
            self._unexplained = failure, first

    def blame(self, failure: Failure, record: Record) -> str:
        """The cause for a record that has failed alone, unless that is to stop the ingest."""
        if failure.stops:
            raise self._stop(str(failure), record, is_alone=True) from failure.error
        self._in_a_row.add(record.id)
        if len(self._in_a_row) >= self._most_in_a_row:
            raise UserCodeError(
                f"{len(self._in_a_row):,} records in a row failed, so the fault is probably not theirs. "
                f"For the last, {_place(record)}, {failure}. Its batch was rolled back. Fix that and start "
                "again, or raise max_failures."
            ) from failure.error
        if self._tries[record.id]:
            self.settled[record.id] = str(failure)
        return str(failure)

    def note_success(self) -> None:
        self._in_a_row.clear()

    def finish(self) -> None:
        """Every record of the batch is written or set aside."""
        if self._unexplained:
            failure, first = self._unexplained
            cause = f"{failure}, though for no single record"
            raise self._stop(cause, first, is_alone=False) from failure.error

    def forget(self) -> None:
        self.settled.clear()
        self._tries.clear()

    def _stop(self, cause: str, record: Record, *, is_alone: bool) -> UserCodeError:
        if not is_alone:
            return UserCodeError(
                f"{cause}. Its batch, which starts at {_place(record)}, was rolled back. Fix that and "
                "start again."
            )
        return UserCodeError(
            f"{cause}, on the record at {_place(record)}. Its batch was rolled back. Fix the handler and "
            "start again, or set on_error=dead_letter."
        ).at(record)


def _place(record: Record) -> str:
    return f"{record.partition} {format_position(record.position)}"
