"""The product with one rule of the guarantee taken out, to show that the simulation can fail."""

import asyncio
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from headrace.pipeline import intake, pipeline, publisher
from headrace.pipeline.publish_loop import PublishLoop
from headrace_checkpoint import Conflict, Metastore
from headrace_checkpoint.metastore import deltas, metastore

from .broker import UnrulyOrderedReader

_publishing, _publish = Metastore.publishing, publisher.Publisher.publish
_run, _look = PublishLoop.run, UnrulyOrderedReader._look


class Sabotage(NamedTuple):
    apply: Callable
    symptom: str


@contextmanager
def _rows_then_delta(self, ingest, delta):
    with self.database.transaction():
        yield
        if not (stored := self._read(ingest)).accepts(delta):
            raise Conflict(stored)
    self.database.purpose = "publish"
    with _publishing(self, ingest, delta):
        pass


@contextmanager
def _delta_then_rows(self, ingest, delta):
    with _publishing(self, ingest, delta):
        pass
    with self.database.transaction():
        yield


def _apply_any(*arguments):
    return deltas.apply_delta(*arguments) or True


async def _look_ahead_after_a_handoff(self):
    """As a Pulsar Failover consumer can be fed."""
    before = set(self._next)
    chunks = await _look(self)
    return [c if c.partition in before or len(c) < 2 else c.select([len(c) - 1]) for c in chunks]


def _drop_the_rest_at_a_conflict(self, received):
    def learn(stored):
        type(self)._learn(self, stored)
        rest.clear()

    rest = list(received)
    with patch.object(self, "_learn", learn):
        return _publish(self, rest)


def _never_rewind(self, stored):
    self.known = stored


async def _never_reload(self):
    await asyncio.Event().wait()


async def _acknowledge_first(self, reader, batcher):
    take = batcher.take

    async def take_and_acknowledge():
        if batch := await take():
            await self._acknowledge(reader, batch.chunks)
        return batch

    with patch.object(batcher, "take", take_and_acknowledge):
        await _run(self, reader, batcher)


async def _acknowledge_only_what_it_published(self, reader, batcher):
    acknowledge, publishes = self._acknowledge, self._publisher.counts.publishes

    async def sometimes(reader, chunks):
        nonlocal publishes
        if publishes < (publishes := self._publisher.counts.publishes):
            await acknowledge(reader, chunks)

    with patch.object(self, "_acknowledge", sometimes):
        await _run(self, reader, batcher)


def _sabotage(owner, name, stand_in, symptom):
    return Sabotage(partial(patch.object, owner, name, stand_in), symptom)


_LOST, _DUPLICATED = r"[1-9]\d* lost", r"[1-9]\d* duplicated"

SABOTAGES = {
    "1: rows commit before their delta": _sabotage(Metastore, "publishing", _rows_then_delta, _DUPLICATED),
    "1: the delta commits before its rows": _sabotage(Metastore, "publishing", _delta_then_rows, _LOST),
    "2: every delta applies": _sabotage(metastore, "apply_delta", _apply_any, _DUPLICATED),
    "3: the reader skips": _sabotage(UnrulyOrderedReader, "_look", _look_ahead_after_a_handoff, _LOST),
    "3: the core trusts it not to repeat": _sabotage(
        intake, "_rising_above", lambda chunk, _: chunk, _DUPLICATED
    ),
    "4: a conflict drops the batch": _sabotage(
        publisher.Publisher, "publish", _drop_the_rest_at_a_conflict, f"{_LOST}|before it was durable"
    ),
    "4: nothing rewinds": _sabotage(publisher.Publisher, "_learn", _never_rewind, _LOST),
    "4: only a publish finds lost commits": _sabotage(
        pipeline._Pipeline, "_keep_reloading", _never_reload, "no progress"
    ),
    "5: the ack comes first": _sabotage(PublishLoop, "run", _acknowledge_first, "before it was durable"),
    "5: repeats get no ack": _sabotage(
        PublishLoop, "run", _acknowledge_only_what_it_published, "no progress"
    ),
}
