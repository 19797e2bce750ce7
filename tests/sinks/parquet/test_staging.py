"""The staged-file rule. The integration tests run some of these cases on PostgreSQL too."""

import asyncio
import contextlib
import errno
import os
from pathlib import Path

import pytest

from headrace.admin.replay import replay
from headrace.pipeline.publisher import Rewound
from headrace.sinks.files.stores import LocalStore
from headrace.writing.writer import BufferLost
from headrace_checkpoint import Busy, HeadraceError, Heartbeat, Unavailable
from headrace_checkpoint.metastore.dead_letters import DeadLetters
from headrace_checkpoint.metastore.outbox import Outbox
from tests.sinks.parquet.rig import CALLS, chunk, numbered, read


class Killed(BaseException):
    pass


def kill():
    raise Killed


def once(monkeypatch, owner, name, action, *, after=True):
    """Act just after, or just before, the next call of a method."""
    original = getattr(owner, name)

    def patched(*arguments, **keywords):
        monkeypatch.setattr(owner, name, original)
        if not after:
            action()
        result = original(*arguments, **keywords)
        if after:
            action()
        return result

    monkeypatch.setattr(owner, name, patched)


def halves(start, stop):
    """Records for two files, if they are partitioned by `half`."""
    return chunk([{"id": number, "half": number % 2} for number in range(start, stop)], start)


def is_tidy(rig):
    return not rig.states() and not rig.staged()


# Where the kill comes, and whether the publish has committed by then.
STEPS = {
    "before staging": (Outbox, "record", False, False),
    "after staging": (Outbox, "record", True, False),
    "between two writes": (LocalStore, "write", True, False),
    "before the flip": (Outbox, "publish", False, False),
    "between the flip and the commit": (Outbox, "publish", True, False),
    "after the commit": (LocalStore, "move", False, True),
    "between a rename and its sync": (Path, "rename", True, True),
    "between two moves": (LocalStore, "move", True, True),
    "before forgetting": (Outbox, "forget", False, True),
}


@pytest.mark.parametrize(("owner", "method", "after", "committed"), STEPS.values(), ids=list(STEPS))
def test_a_kill_at_any_step(rig, monkeypatch, owner, method, after, committed):
    rig.pipeline(partition_by="half").hold(halves(0, 4)).publish()
    victim = rig.pipeline("victim", partition_by="half").hold(halves(4, 8), chunk([b"junk"], 8))
    once(monkeypatch, owner, method, kill, after=after)
    with pytest.raises(Killed):
        victim.publish()
    for reader in CALLS:
        seen = [row["id"] for row in read(rig.folder, reader)]
        assert len(seen) == len(set(seen)) and set(range(4)) <= set(seen) <= set(range(8 if committed else 4))

    heir = rig.pipeline("heir", partition_by="half")
    heir.writer.finish_commits()
    assert sorted(rig.ids()) == list(range(8 if committed else 4))
    heir.hold(halves(4, 8), chunk([b"junk"], 8)).publish()
    rig.pass_time(11)
    heir.writer.finish_commits()
    assert sorted(rig.ids()) == list(range(8))
    assert len(rig.causes()) == 1
    assert rig.staged() == []
    rig.pass_time(3601)
    heir.writer.finish_commits()
    assert is_tidy(rig)


def test_a_file_that_was_compacted_before_recovery_is_not_missed(rig, monkeypatch):
    victim = rig.pipeline("victim").hold(numbered(0, 4))
    once(monkeypatch, Outbox, "forget", kill, after=False)
    with pytest.raises(Killed):
        victim.publish()
    [file] = rig.files()
    file.rename(file.with_name("compacted.parquet"))
    rig.pipeline("heir").writer.finish_commits()
    assert rig.ids() == list(range(4)) and is_tidy(rig)


def test_everything_is_synced_before_the_step_that_relies_on_it(rig, monkeypatch):
    pipeline, events, fsync = rig.pipeline(partition_by="half").hold(halves(0, 1)), [], os.fsync

    def spy(descriptor):
        inode = os.fstat(descriptor).st_ino
        path = next(path for path in (rig.folder, *rig.folder.rglob("*")) if path.stat().st_ino == inode)
        events.append("the file" if path.is_file() else path.name)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    for owner, name in (
        (Outbox, "record"),
        (Outbox, "publish"),
        (Path, "rename"),
        (Outbox, "forget"),
    ):
        once(monkeypatch, owner, name, lambda name=name: events.append(name.upper()))
    pipeline.publish()
    assert ", ".join(events) == "RECORD, the file, staged, PUBLISH, orders, RENAME, half=0, staged, FORGET"


def test_recovery_leaves_the_files_of_a_live_pipeline_alone(rig, monkeypatch):
    slow, other = rig.pipeline("slow").hold(numbered(0, 5)), rig.pipeline("other")
    rig.metastore.heartbeats.beat("orders", Heartbeat(runner="r", protocol=1, pipelines=["slow"]))
    once(monkeypatch, LocalStore, "write", lambda: (rig.pass_time(1000), other.writer.finish_commits()))
    once(monkeypatch, LocalStore, "move", other.writer.finish_commits, after=False)  # Both move it.
    slow.publish()
    assert rig.ids() == list(range(5)) and is_tidy(rig)


@pytest.mark.parametrize("after", [False, True], ids=["before it was written", "after"])
def test_a_zombie_whose_file_was_abandoned_stages_it_again(rig, monkeypatch, after):
    zombie, other = rig.pipeline("zombie").hold(numbered(0, 5)), rig.pipeline("other")
    once(
        monkeypatch,
        LocalStore,
        "write",
        lambda: (rig.pass_time(11), other.writer.finish_commits()),
        after=after,
    )
    with pytest.raises(Busy, match="abandoned"):
        zombie.publish()
    assert rig.ids() == [] and rig.metastore.load("orders").positions == {}
    zombie.publish()
    assert rig.ids() == list(range(5)) and is_tidy(rig)


def test_a_zombie_that_outslept_its_row_deletes_its_own_file(rig, monkeypatch):
    def sleep():
        for seconds in (11, 3601):
            rig.pass_time(seconds)
            other.writer.finish_commits()

    zombie, other = rig.pipeline("zombie").hold(numbered(0, 5)), rig.pipeline("other")
    once(monkeypatch, LocalStore, "write", sleep, after=False)
    with pytest.raises(Busy, match="abandoned"):
        zombie.publish()
    zombie.publish()
    assert rig.ids() == list(range(5)) and is_tidy(rig)


def test_a_late_flip_to_abandoned_loses(rig, monkeypatch):
    slow, other = rig.pipeline("slow").hold(numbered(0, 5)), rig.pipeline("other")
    slow.writer.prepare((), slow.publisher.known)
    rig.pass_time(11)
    once(monkeypatch, Outbox, "abandon", lambda: slow.publisher.publish(slow.held.chunks), after=False)
    other.writer.finish_commits()
    assert rig.ids() == list(range(5)) and is_tidy(rig)


def test_a_conflict_rewrites_the_files_without_the_covered_rows(rig):
    def payload(number):
        odd = {3: b"junk", 4: b"", 903: b"junk", 904: b"", 905: [{"id": 905}, {"id": -905}]}
        return odd.get(number, {"id": number})

    late = rig.pipeline("late", file_size="1kB")  # Each batch is a row group.
    for at in range(0, 1000, 200):
        late.hold(chunk(map(payload, range(at, at + 200)), at), numbered(5000 + at, 5002 + at, partition="b"))
    rig.pipeline().hold(chunk(map(payload, range(450)))).publish()
    written = late.publish()
    others = [5000 + at + n for at in range(0, 1000, 200) for n in (0, 1)]
    assert sorted(rig.ids()) == sorted({*range(1000), -905, *others} - {3, 4, 903, 904})
    assert [id for id in rig.ids() if 0 <= id < 1000] == sorted({*range(1000)} - {3, 4, 903, 904})
    assert (written.rows, written.skipped, written.trimmed, len(rig.causes())) == (559, 1, 450, 2)
    counts = late.publisher.counts
    assert (counts.records, counts.repeats, counts.conflicts) == (560, 450, 1)
    assert is_tidy(rig)


def test_a_conflict_on_a_shared_stream_drops_scattered_rows(rig):
    late = rig.pipeline("late", ordered=False).hold(numbered(10, 20)).hold(numbered(0, 12))
    rig.pipeline(ordered=False).hold(numbered(0, 30, 3)).publish()
    late.publish()
    assert sorted(rig.ids()) == [*range(20), 21, 24, 27] and is_tidy(rig)


def test_a_conflict_over_everything_leaves_no_file(rig):
    late = rig.pipeline("late").hold(numbered(0, 5))
    rig.pipeline().hold(numbered(0, 9)).publish()
    assert late.publish().trimmed == 5
    assert rig.ids() == list(range(9)) and len(rig.files()) == 1 and is_tidy(rig)


@pytest.mark.parametrize("outcome", ["rolled back", "committed", "committed and moved by another"])
def test_a_commit_whose_outcome_is_unknown(rig, monkeypatch, outcome):
    pipeline = rig.pipeline().hold(numbered(0, 5), chunk([b"junk"], 5))
    publishing = pipeline.metastore.publishing

    @contextlib.contextmanager
    def unanswered(*arguments):
        with publishing(*arguments):
            yield
            if outcome == "rolled back":
                raise Unavailable("lost the connection")
        raise Unavailable("lost the connection")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(pipeline.metastore, "publishing", unanswered)
        pipeline.publish()
    if "another" in outcome:
        rig.pipeline("other").writer.finish_commits()
    pipeline.publish()
    assert rig.ids() == list(range(5)) and len(rig.causes()) == 1 and is_tidy(rig)


def test_a_reset_discards_what_is_held(rig):
    pipeline = rig.pipeline().hold(numbered(0, 5))
    rig.metastore.reset("orders", {"orders-0": (2,)}, topics={})
    with pytest.raises(Rewound):
        pipeline.publish()
    pipeline.publisher.restart()
    pipeline.held.clear()
    pipeline.hold(numbered(3, 6)).publish()
    assert rig.ids() == [3, 4, 5] and is_tidy(rig)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_is_retried_and_makes_no_dead_letter(rig, monkeypatch):
    pipeline = rig.pipeline().hold(numbered(0, 5))
    for _ in range(3):
        once(monkeypatch, os, "fsync", fill_the_disk)
        with pytest.raises(Unavailable, match="No space"):
            pipeline.publish()
        assert len(rig.states()) == 1
    pipeline.publish()
    assert rig.ids() == list(range(5)) and rig.causes() == [] and is_tidy(rig)


def test_a_file_that_could_not_be_finished_is_never_published(rig, monkeypatch):
    pipeline = rig.pipeline().hold(numbered(0, 5))
    once(monkeypatch, os, "pwrite", fill_the_disk)
    with pytest.raises(BufferLost, match="No space"):
        pipeline.publish()
    pipeline.writer.finish_commits()
    assert rig.metastore.load("orders").positions == {} and is_tidy(rig)


def test_a_published_file_that_is_gone_is_loud(rig):
    pipeline = rig.pipeline().hold(numbered(0, 5))
    pipeline.publisher.publish(pipeline.held.chunks)
    rig.staged()[0].unlink()
    with pytest.raises(HeadraceError, match="neither staged nor in the folder") as caught:
        pipeline.writer.finish_commits()
    rig.sql(str(caught.value).rpartition(": ")[2])
    pipeline.writer.finish_commits()
    assert is_tidy(rig)


def fix(record):
    return {**record, "n": int(record["n"])}


REPLAY_KILLS = {
    "no kill": None,
    "before the commit": (DeadLetters, "resolve", True),
    "after the commit": (LocalStore, "move", False),
}


@pytest.mark.parametrize("where", REPLAY_KILLS.values(), ids=list(REPLAY_KILLS))
def test_a_replay_is_exactly_once(rig, monkeypatch, where):
    def fail():
        raise Unavailable("killed")

    assert len(rig.pipeline(columns="n:integer").send({"id": 0, "n": 1}, {"id": 1, "n": "2"}, b"junk")) == 2
    if where:
        once(monkeypatch, *where[:2], fail, after=where[2])
        with pytest.raises(Unavailable):
            asyncio.run(replay(rig.ingest(transform=fix)))
    for _ in range(2):
        asyncio.run(replay(rig.ingest(transform=fix)))
        assert read(rig.folder) == [{"id": 0, "n": 1}, {"id": 1, "n": 2}]
    assert len(rig.causes()) == 1 and is_tidy(rig)


def test_of_two_replays_at_once_one_stores_the_rows(rig, monkeypatch):
    def run():
        return asyncio.run(replay(rig.ingest(transform=fix)))

    rig.pipeline(columns="n:integer").send({"id": 0, "n": 1}, {"id": 1, "n": "2"})
    once(monkeypatch, LocalStore, "write", run)
    assert run().cleared == 0
    assert rig.ids() == [0, 1] and is_tidy(rig)
