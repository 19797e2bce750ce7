"""Giving dead letters another try, once their cause has been fixed.

A letter's rows commit together with its removal, and only if it was still there to remove. So a replay is
exactly once when it is killed, repeated, or run beside another one or beside live pipelines.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

from headrace.contracts import Chunk, Emitted, Envelope, UserCodeError
from headrace.contracts.retry import TryAgain
from headrace.ingest import Ingest, Plan, plan_of
from headrace.ingest.transforms import outage_in
from headrace.pipeline.relay import EMITTED_PREFIX, Relay
from headrace.pipeline.retry import Backoff
from headrace.writing.thread import MetastoreThread
from headrace.writing.writer import BufferLost, SinkWriter
from headrace_checkpoint import (
    Busy,
    Checkpoint,
    CheckpointDelta,
    ConfigError,
    HeadraceError,
    Metastore,
    Unavailable,
)
from headrace_checkpoint.metastore.dead_letters import Filter, StoredLetter
from headrace_checkpoint.metastore.deltas import apply_delta
from headrace_checkpoint.metastore.emitted import EmittedRecords

from .home import has_moved
from .identity import attach, check_destination
from .remedies import with_remedy

_MOST_TRIES = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayed:
    """`cleared` letters are gone from the metastore; those `rejected` stay, with their new cause.

    `outdated` ones stay too. They are from a topic that has been recreated, so a keyed table cannot tell
    whether they are older than its rows. `pending` ones lie ahead of a checkpoint that was reset: the ingest
    reads their records again, and removes them then.
    """

    cleared: int = 0
    rejected: int = 0
    outdated: int = 0
    pending: int = 0


async def replay(
    ingest: Ingest,
    *,
    since: datetime | None = None,
    cause: str | None = None,
    ids: Collection[int] | None = None,
) -> Replayed:
    """Put the ingest's dead letters through its format, transform and sink, as they are given now.

    The keywords choose those made `since` a time, whose cause has that text, or with those ids. They arrive
    after records that followed them. One that makes the handler or the transform raise stays, with that
    as its cause. After an error, call it again.
    """
    plan = plan_of(ingest).for_replay()
    thread = MetastoreThread(metastore := plan.metastore("replay"))
    sink = (writer := plan.open_writer(metastore)).sink
    try:
        await thread.call(metastore.require, plan.name)
        await thread.call(metastore.install)
        await has_moved(thread, plan.name, None)
        # Only those that are there now, so that it ends beside an ingest that keeps making more.
        _, highest = await thread.call(metastore.dead_letters.tally, plan.name)
        which = Filter(since=since, cause=cause, ids=ids, highest_id=highest)
        await thread.call(check_destination, plan, metastore, sink)
        await thread.call(_check_transform, plan, metastore, which)
        await thread.call(attach, plan, metastore, sink)
        await thread.call(writer.check)
        await thread.call(
            writer.finish_commits
        )  # An earlier replay may have been killed just after its commit.
        replayer, backoff, tries = _Replayer(plan, metastore, writer, which), Backoff(), 0
        while not replayer.is_done:
            try:
                await thread.call(replayer.step)
                tries = 0
            except TryAgain as error:
                await asyncio.sleep(error.delay_s)
            except Busy:
                if (tries := tries + 1) == _MOST_TRIES:
                    raise
                await asyncio.sleep(backoff.next_s())
        if plan.settings["emit"]:
            await _send_emitted(plan)
    except HeadraceError as error:
        if isinstance(error, UserCodeError) and (outage := outage_in(error)):
            raise outage from error
        with_remedy(error, plan)
        raise
    finally:
        sink.interrupt()
        thread.post(writer.close)
        await thread.close()
    return replayer.totals


async def _send_emitted(plan: Plan) -> None:
    """Or wait while a runner does."""
    relay, stop = Relay(plan), asyncio.Event()
    stop.set()
    try:
        await relay.run(stop)
    finally:
        await relay.close()


def _check_transform(plan: Plan, metastore: Metastore, which: Filter) -> None:
    if plan.settings["transform"] is None and metastore.dead_letters.need_transform(plan.name, which):
        raise ConfigError(
            f"the ingest {plan.name!r} has a transform, and without one its dead letters would be stored "
            "raw. Give the replay a transform; to store them as they are, one that returns its argument."
        )


class _Overtaken(Exception):
    """Another replay has stored some of these letters, or the checkpoint was reset."""


class _Replayer:
    def __init__(self, plan: Plan, metastore: Metastore, writer: SinkWriter, which: Filter) -> None:
        self._plan, self._metastore, self._writer, self._which = plan, metastore, writer, which
        self._after = 0
        self.is_done = False
        self.totals = Replayed()

    def step(self) -> None:
        page = self._metastore.dead_letters.page(self._plan.name, self._which, after=self._after)
        if not (letters := _one_batch(page)[: self._plan.settings["max_batch_records"]]):
            self.is_done = True
            return
        is_over = True
        try:
            (self._emit_again if _was_emitted(letters[0]) else self._publish)(letters)
        except _Overtaken:
            return
        except TryAgain:
            is_over = False  # The sink counts its attempts until it is released.
            raise
        except BufferLost as error:
            raise Unavailable(str(error)) from error
        finally:
            if is_over:
                self._writer.release()
            self._writer.finish_commits()
        self._after = letters[-1].id

    def _emit_again(self, batch: Sequence[StoredLetter]) -> None:
        """Put records that their broker has refused back in the outbox. The handler is not called."""
        metastore, targets = self._metastore, self._plan.settings["emit"] or ()
        records = {
            filed.id: Emitted(target, letter.payload, letter.key, [(n, v or b"") for n, v in letter.headers])
            for filed in batch
            if (target := (letter := filed.letter).partition.removeprefix(EMITTED_PREFIX)) in targets
        }
        with metastore.database.transaction():
            if not metastore.dead_letters.claim(records):
                raise _Overtaken
            EmittedRecords(metastore.database, self._plan.name).add(list(records.values()))
            metastore.dead_letters.resolve(records, {})
        cleared, rejected = (
            self.totals.cleared + len(records),
            self.totals.rejected + len(batch) - len(records),
        )
        self.totals = replace(self.totals, cleared=cleared, rejected=rejected)

    def _publish(self, batch: Sequence[StoredLetter]) -> None:
        metastore, name = self._metastore, self._plan.name
        checkpoint = metastore.load(name)
        current = [filed for filed in batch if not self._is_outdated(filed, checkpoint)]
        letters = [filed for filed in current if not filed.is_pending(checkpoint)]
        ids = {(filed.letter.partition, filed.letter.position): filed.id for filed in letters}
        # With the logs' ids as they were, a handler sees the record ids that it would have seen then.
        topics = {filed.letter.topic: filed.topic_id for filed in letters}
        causes: dict[int, str] = {}
        if letters:
            self._writer.prepare(_chunks(letters), replace(checkpoint, topics=topics, truncations={}))
            with metastore.database.transaction():
                # First, so that a second replay waits here rather than meets our rows.
                if not metastore.dead_letters.claim(list(ids.values())):
                    raise _Overtaken
                refused = self._writer.write(None).dead_letters
                causes = {ids[letter.partition, letter.position]: letter.cause for letter in refused}
                metastore.dead_letters.resolve([n for n in ids.values() if n not in causes], causes)
                if not apply_delta(metastore.database, name, CheckpointDelta(epoch=checkpoint.epoch)):
                    raise _Overtaken
        self.totals = Replayed(
            cleared=self.totals.cleared + len(ids) - len(causes),
            rejected=self.totals.rejected + len(causes),
            outdated=self.totals.outdated + len(batch) - len(current),
            pending=self.totals.pending + len(current) - len(letters),
        )

    def _is_outdated(self, filed: StoredLetter, checkpoint: Checkpoint) -> bool:
        then = filed.topic_id.partition("~")[0]
        return self._plan.may_have_keys and then not in ("", checkpoint.topics.get(filed.letter.topic))


def _was_emitted(filed: StoredLetter) -> bool:
    return filed.letter.partition.startswith(EMITTED_PREFIX)


def _one_batch(page: Sequence[StoredLetter]) -> Sequence[StoredLetter]:
    """The first letters that have one id for each topic, and that a partition and a position tell apart."""
    seen, topic_ids = set(), dict[str, str]()
    for index, filed in enumerate(page):
        place = (filed.letter.partition, filed.letter.position)
        if _was_emitted(filed) != _was_emitted(page[0]):
            return page[:index]
        if place in seen or topic_ids.setdefault(filed.letter.topic, filed.topic_id) != filed.topic_id:
            return page[:index]
        seen.add(place)
    return page


def _chunks(letters: Sequence[StoredLetter]) -> list[Chunk]:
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
