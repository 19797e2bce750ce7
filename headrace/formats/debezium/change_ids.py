"""Names each change, so that one which Debezium sends again is known."""

import hashlib

from headrace.contracts import Chunk

from .changes import Change

_MOST_ROWS = 8192
# Connect takes longer than this to start a task again.
_SAME_RUN_US = 500_000


class ChangeIds:
    """COPY gives a page of rows one LSN, so equal rows of a table without a key differ only in when they
    were captured. Those that were captured in one run are numbered.
    """

    def __init__(self) -> None:
        self._captured: dict[str, dict[int, int]] = {}

    def of(self, change: Change, chunk: Chunk, index: int) -> str:
        if change.id is None:
            facts: list[object] = [change.table, change.op, change.order, change.key, change.after]
            if not change.order or (change.op == "r" and change.key is None):
                facts += [chunk.partition, chunk.positions[index], chunk.envelope(index).timestamp_ms]
            change.id = hashlib.blake2b(ascii([*facts, change.before]).encode(), digest_size=16).hexdigest()
            is_inserted = change.op == "c" and change.key is None and len(change.order) == 1
            if is_inserted and change.sent_us and (number := self._number(change.id, change.sent_us)):
                change.id += f"-{number}"
        return change.id

    def _number(self, digest: str, sent_us: int) -> int:
        numbers = self._captured.get(digest)
        if not numbers or abs(sent_us - next(reversed(numbers))) > _SAME_RUN_US or len(numbers) > _MOST_ROWS:
            if len(self._captured) >= _MOST_ROWS:
                self._captured = dict(list(self._captured.items())[_MOST_ROWS // 2 :])
            numbers = self._captured[digest] = {}
        return numbers.setdefault(sent_us, len(numbers))
