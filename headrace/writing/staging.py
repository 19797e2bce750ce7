"""The staging rule: how changes in an outside store come to commit together with a delta.

1. Record the stage in the outbox.
2. The sink writes it, durably, where readers do not look.
3. Flip it to published, in the transaction that applies the delta.
4. Flip it to committing. The sink shows it to readers.
5. Forget it.

After a kill before step 3 the checkpoint has not moved, and the stage is abandoned and discarded. After a
later one, whoever runs next takes the remaining steps, which may all be repeated.
"""

import json
import secrets
from datetime import UTC, datetime

from headrace.contracts import Buffer, DestinationChanged, Stage, StagedSink
from headrace_checkpoint import HeadraceError, Metastore, ThirdPartyUnavailable, Unavailable
from headrace_checkpoint.metastore.bindings import has_published
from headrace_checkpoint.metastore.heartbeats import STALE_AFTER_S
from headrace_checkpoint.metastore.outbox import Outbox, OutboxRow

# Of stages that others publish while this pipeline commits. Later ones wait for their next turn.
_MOST_EXTRA_COMMITS = 16
# Nothing more is staged while so many published stages have waited so long, or their queue would have no end.
_MOST_OVERDUE, _OVERDUE_S = 4, 10.0


class Staging:
    def __init__(self, sink: StagedSink, metastore: Metastore, ingest: str) -> None:
        self._sink = sink
        self._metastore = metastore
        self._outbox = Outbox(metastore.database, sink.label)
        self._ingest = ingest
        self._staged: tuple[str, str] | None = None  # Its name and its manifest.
        # The stages that this pipeline is done with, and those of them that it ever flipped to published.
        self._released: set[str] = set()
        self._flipped: set[str] = set()
        self._is_first = True

    def stage(self, buffer: Buffer) -> None:
        """Steps 1 and 2, unless it is staged already."""
        if self._staged is not None:
            return
        if self._released or self._is_backed_up():
            self.finish()
            if self._is_backed_up():
                raise ThirdPartyUnavailable(
                    "another pipeline", "it is behind with committing published stages"
                )
        if adopted := self.check_numbers():
            self._outbox.count_from(adopted[0], instead_of=adopted[1])
        # Names sort by time, and are never used again.
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(6)}"
        self._released.add(name)  # Unless all goes well.
        self._outbox.record(name, ingest=self._ingest, owner=self._metastore.client)
        self._staged = name, json.dumps(self._sink.stage(name, buffer))
        self._released.remove(name)

    def publish(self) -> bool:
        """Step 3, in the caller's transaction. False if the stage has been abandoned."""
        if self._staged is None or not self._outbox.publish(*self._staged):
            return False
        self._flipped.add(self._staged[0])
        return True

    def release(self) -> None:
        """Be done with the stage. `finish` commits it if it was published, and otherwise discards it."""
        if self._staged is not None:
            self._released.add(self._staged[0])
        self._staged = None

    def finish(self) -> None:
        """Take steps 4 and 5 for every published stage, and discard every abandoned one, whoever wrote it."""
        rows, ours = self._outbox.read(), self._released
        unpublished = [row.name for row in rows if row.name in ours and row.state == "staged"]
        if doomed := unpublished + self._outbox.orphans(rows):
            self._outbox.abandon(doomed)
            rows = self._outbox.read()
        self._commit_in_order(rows)
        abandoned = {row.name: row for row in rows if row.state == "abandoned"}
        # One of ours without a row was committed, or else abandoned so long ago that its row has expired.
        for name in abandoned.keys() | (ours - self._flipped - {row.name for row in rows}):
            self._sink.discard(name)
        self._outbox.forget([name for name, row in abandoned.items() if name in ours or row.is_expired])
        self._flipped -= ours
        self._released = set()

    def check_numbers(self) -> tuple[int, int] | None:
        """Raise if the store or the metastore has gone back.

        If the store is to be adopted, return its number and the outbox's.
        """
        # Both sides only move forward, so reading the store between two looks at the outbox is safe.
        committed, _ = self._outbox.numbers()
        if (last := self._sink.last_committed()) is None:
            return None
        _, published = self._outbox.numbers()
        if committed <= last <= published:
            return None
        with self._metastore.database.transaction(read_only=True):
            if not has_published(self._metastore.database, self._ingest) and committed == published:
                return last, published
        raise DestinationChanged(
            f"{self._sink.label} holds the stages up to {last}, and the metastore has published those up to "
            f"{published}, so one of the two was restored or replaced."
        )

    def _is_backed_up(self) -> bool:
        rows = self._outbox.read()
        return sum(row.state == "published" and row.age_s > _OVERDUE_S for row in rows) >= _MOST_OVERDUE

    def _commit_in_order(self, rows: list[OutboxRow]) -> None:
        highest = max((row.number for row in rows), default=0) + _MOST_EXTRA_COMMITS
        is_first, self._is_first = self._is_first, False
        while (row := next((row for row in rows if row.number), None)) and row.number <= highest:
            is_taken = row.state == "committing" and row.owner != self._metastore.client
            is_under_way = is_taken and row.age_s < STALE_AFTER_S
            # Its owner goes on to the later ones. But one that starts or ends may be the last to run.
            if is_under_way and not is_first:
                return
            if self._outbox.begin_commit(row, owner=self._metastore.client):
                self._commit(row, is_under_way=is_under_way)
            rows = self._outbox.read()

    def _commit(self, row: OutboxRow, *, is_under_way: bool) -> None:
        stage = Stage(row.name, row.number, json.loads(row.manifest), is_retry=row.state == "committing")
        try:
            if (last := self._sink.last_committed() or 0) >= row.number:
                # A store may take several stages in one commit.
                return self._outbox.forget([r.name for r in self._outbox.read() if 0 < r.number <= last])
            self._sink.commit(stage)
        except Unavailable:
            raise
        except HeadraceError as error:
            now = next((each for each in self._outbox.read() if each.name == row.name), None)
            if now is None or (self._sink.last_committed() or 0) >= row.number:
                return self._outbox.forget([row.name])  # Another pipeline has committed it meanwhile.
            if is_under_way or now.owner != self._metastore.client:
                raise ThirdPartyUnavailable(
                    "another pipeline", f"it is still committing {row.name}"
                ) from error
            if not stage.is_retry:  # Or the next try would take a missing stage for a committed one.
                self._outbox.undo_begin_commit(row.name, owner=self._metastore.client)
            raise
        return self._outbox.forget([row.name])
