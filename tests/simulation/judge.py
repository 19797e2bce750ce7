"""What must hold at every acknowledgement, and at the end.

A reset skips or repeats records on purpose, so each epoch is judged by itself: it must have stored exactly
the records that its last checkpoint covers and its first did not. A restored backup needs no such allowance,
since rows and checkpoint go back together.
"""

import json
from operator import itemgetter
from typing import NamedTuple

from headrace.testing import audit
from headrace_checkpoint import Checkpoint

from .broker import HIDDEN, TOPIC
from .database import INGEST

_BAD = b"not json "


class _Mark(NamedTuple):
    checkpoint: Checkpoint
    rows: int
    dead_letters: int


def payload_of(number, *, is_bad):
    return _BAD + b"%d" % number if is_bad else b'{"id": %d}' % number


class Judge:
    def __init__(self, world, broker, server):
        self._world = world
        self._broker = broker
        self._server = server
        # Checkpoints that were durable until a reset or a restore, which a pipeline may not have heard of.
        self._former = []
        self._epochs = []
        self._began = _Mark(Checkpoint(epoch=""), 0, 0)
        server.on_reset = self._note_reset

    def note_restore(self):
        self._former.append(self._server.checkpoint())

    def check_ack(self, chunks, checkpoint):
        durable = [c for c in (self._server.checkpoint(), *self._former) if c.epoch == checkpoint.epoch]
        for partition, position in (*checkpoint.positions.items(), *_places(chunks)):
            if not any(each.covers(partition, position) for each in durable):
                return self._world.fail(f"{partition} {position} was acknowledged before it was durable")
        return None

    def check_drained(self, returned, acknowledged):
        for partition, position in _places(returned):
            if not acknowledged.covers(partition, position):
                return self._world.fail(f"a drain settled without acknowledging {partition} {position}")
        return None

    def unfinished(self):
        """Why the ingest has not caught up, if it has not."""
        if (checkpoint := self._server.checkpoint()) is None:
            return "there is no checkpoint"
        for log in self._broker.logs:
            if checkpoint.floor(log.name) < len(log.records) - 1:
                return f"{log.name} is published to {checkpoint.floor(log.name)} of {len(log.records) - 1}"
        backlog = self._broker.backlog(TOPIC, f"headrace-{INGEST}-{checkpoint.epoch}")
        return f"the backlog stays at {backlog}" if backlog else None

    def audit(self):
        rows, dead_letters = self._stored()
        for began, ended in [*self._epochs, (self._began, self._mark(self._server.checkpoint()))]:
            good, bad, lanes = [], [], {}
            for log in self._broker.logs:
                for index, (payload, _) in enumerate(log.records):
                    place = log.name, (index,)
                    if payload != HIDDEN and ended.checkpoint.covers(*place) > began.checkpoint.covers(
                        *place
                    ):
                        record = {"id": payload} if payload.startswith(_BAD) else json.loads(payload)
                        (bad if payload.startswith(_BAD) else good).append(record)
                        lanes[record["id"]] = log.name
            lane = None if self._broker.shared else lambda record, lanes=lanes: lanes[record["id"]]
            for sent, stored in (
                (good, rows[began.rows : ended.rows]),
                (bad, dead_letters[began.dead_letters : ended.dead_letters]),
            ):
                try:
                    audit(sent, [{"id": each} for each in stored], partition=lane).check()
                except AssertionError as error:
                    self._world.fail(str(error))
        self._world.tally.update({"row": len(rows), "dead letter": len(dead_letters)})
        self._world.note("audit", rows, dead_letters)

    def _note_reset(self, before):
        self._world.note("reset", before.positions, self._server.checkpoint().positions)
        self._former.append(before)
        self._epochs.append((self._began, self._mark(before)))
        self._began = self._mark(self._server.checkpoint())

    def _mark(self, checkpoint):
        return _Mark(checkpoint, *map(len, self._stored()))

    def _stored(self):
        queries = (
            "SELECT id FROM events ORDER BY rowid",
            "SELECT payload FROM all_letters ORDER BY rowid",
        )
        return [list(map(itemgetter(0), self._server.direct.rows(query))) for query in queries]


def _places(chunks):
    for chunk in chunks:
        for position in filter(None, (*chunk.positions, chunk.through)):
            yield chunk.partition, position
