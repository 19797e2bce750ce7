"""Deletes the files that Headrace wrote and the table no longer needs.

A file goes once two looks, a retention apart, have both found it unreferenced. That covers replaced files,
whose readers get the retention to finish, and those of a writer that was killed before its commit. A writer
gives up its files after half of the retention, and a commit is made before any deletion, so one that was
frozen just before its own commit finds the table changed.
"""

import time

import msgspec

from headrace.contracts import Compaction

from .binding import Binding
from .table import Commit

_LOOKS_A_RETENTION = 6


class _Ledger(msgspec.Struct):
    """`since` has the time at which each path was first found unreferenced."""

    looked_at: float = 0
    since: dict[str, float] = {}


class Retention:
    def __init__(self, binding: Binding, retention_s: float) -> None:
        self._binding, self._retention_s = binding, retention_s
        self._looked_at = 0.0

    def run(self, run: Compaction) -> None:
        table, now = self._binding.table, time.time()
        retention_s = max(self._retention_s, table.retention_s())
        due_at = now if run.occasion == "request" else now - retention_s / _LOOKS_A_RETENTION
        if self._looked_at > due_at:
            return
        text = table.folder.read(path := f"{table.hidden}/unreferenced.json")
        ledger = msgspec.json.decode(text, type=_Ledger) if text else _Ledger()
        self._looked_at = min(ledger.looked_at, now)
        if self._looked_at > due_at or not run.may_go_on():
            return
        ours = set(filter(table.has_written, table.folder.list(recursive=True)))
        self._binding.check()
        referenced = table.referenced()
        strays = [each for each in ours if each.rpartition("/")[2] not in referenced]
        since = {each: ledger.since.get(each, time.time()) for each in strays}
        if expired := [each for each, at in since.items() if at < now - retention_s]:
            if not table.commit(Commit(operation="replace")):
                return
            for each in expired:
                if not run.may_go_on():
                    break
                table.folder.delete(each)
                del since[each]
                run.deleted += 1
        table.folder.write(path, [msgspec.json.encode(_Ledger(now, since))])
        self._looked_at = now
