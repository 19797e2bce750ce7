"""Giving dead letters another try, once their cause has been mended.

A letter's rows commit together with its removal, and only if it was still there to remove. So a replay is
exactly once when it is killed, repeated, or run beside another one or beside live pipelines.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from headrace.contracts import Chunk, Envelope
from headrace.pipeline import Ingest, Plan, plan_of
from headrace.pipeline.metastore_thread import MetastoreThread
from headrace.pipeline.retry import Backoff
from headrace.sinks.base import Sink, Spoiled
from headrace_checkpoint import Busy, Metastore, Unavailable
from headrace_checkpoint.dead_letters import Filed

from .startup import check_identity

_MOST_TRIES = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayed:
    """`cleared` letters are gone from the metastore; those `rejected` stay, with their new cause.

    `outdated` ones stay too. They are from a topic that has been made anew, so a keyed table cannot tell
    whether they are older than its rows.
    """

    cleared: int = 0
    rejected: int = 0
    outdated: int = 0


async def replay(ingest: Ingest) -> Replayed:
    """Put the ingest's dead letters through its format, transform and sink, as they are given now.

    They arrive after records that followed them. After an error, call it again.
    """
    plan = plan_of(ingest)
    thread = MetastoreThread(metastore := plan.metastore("replay"))
    replayer = _Replayer(plan, metastore, sink := plan.sink(metastore))
    try:
        await thread.call(metastore.require, plan.name)
        await check_identity(thread, plan.name, {"destination": plan.destination.label})
        await thread.call(sink.check)
        await thread.call(sink.tend)  # An earlier replay may have been killed just after its commit.
        # Only those that are there now, so that it ends beside an ingest that keeps making more.
        _, highest = await thread.call(metastore.dead_letters.tally, plan.name)
        backoff, tries = Backoff(), 0
        while replayer.after < highest:
            try:
                await thread.call(replayer.step, highest)
                tries = 0
            except Busy:
                if (tries := tries + 1) == _MOST_TRIES:
                    raise
                await asyncio.sleep(backoff.next_s())
    finally:
        sink.interrupt()
        await thread.close()
    return replayer.totals


class _Overtaken(Exception):
    """Another replay has stored some of these letters."""


class _Replayer:
    def __init__(self, plan: Plan, metastore: Metastore, sink: Sink) -> None:
        self._plan, self._metastore, self._sink = plan, metastore, sink
        self.after = 0
        self.totals = Replayed()

    def step(self, highest: int) -> None:
        page = self._metastore.dead_letters.page(self._plan.name, after=self.after)
        if not (letters := _one_batch([filed for filed in page if filed.id <= highest])):
            self.after = highest
            return
        try:
            self._publish(letters)
        except _Overtaken:
            return
        except Spoiled as error:
            raise Unavailable(str(error)) from error
        finally:
            self._sink.release()
            self._sink.tend()
        self.after = letters[-1].id

    def _publish(self, letters: Sequence[Filed]) -> None:
        metastore, totals = self._metastore, self.totals
        checkpoint = metastore.load(self._plan.name)
        topic, then = letters[0].letter.topic, letters[0].topic_id
        if self._plan.destination.keyed and then and then != checkpoint.topics.get(topic):
            self.totals = replace(totals, outdated=totals.outdated + len(letters))
            return
        # With the topic's id as it was, a handler sees the record ids that it would have seen then.
        write = self._sink.prepare(_chunks(letters), replace(checkpoint, topics={topic: then}))
        ids = {(filed.letter.partition, filed.letter.position): filed.id for filed in letters}
        with metastore.database.transaction():
            # First, so that a second replay waits here rather than meets our rows.
            if not metastore.dead_letters.claim(list(ids.values())):
                raise _Overtaken
            written = write(lambda: None)
            causes = {ids[letter.partition, letter.position]: letter.cause for letter in written.dead_letters}
            metastore.dead_letters.resolve(
                [number for number in ids.values() if number not in causes], causes
            )
        self.totals = replace(
            totals, cleared=totals.cleared + len(ids) - len(causes), rejected=totals.rejected + len(causes)
        )


def _one_batch(page: Sequence[Filed]) -> Sequence[Filed]:
    """The first letters that are of one topic, and that a partition and a position tell apart."""
    seen = set()
    for index, filed in enumerate(page):
        place = (filed.letter.partition, filed.letter.position)
        if place in seen or (filed.letter.topic, filed.topic_id) != (page[0].letter.topic, page[0].topic_id):
            return page[:index]
        seen.add(place)
    return page


def _chunks(letters: Sequence[Filed]) -> list[Chunk]:
    runs = [list(run) for _, run in groupby((filed.letter for filed in letters), lambda each: each.partition)]
    return [
        Chunk(
            topic=run[0].topic,
            partition=run[0].partition,
            positions=[letter.position for letter in run],
            payloads=[letter.payload for letter in run],
            messages=[Envelope(each.key, each.timestamp_ms, each.headers, each.schema) for each in run],
        )
        for run in runs
    ]
