"""The metastore's contract. The integration tests run the same class on PostgreSQL."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace_checkpoint import (
    CheckpointDelta,
    CheckpointGone,
    ConfigError,
    Conflict,
    DeadLetter,
    Heartbeat,
    Metastore,
    Sequences,
    Span,
    client_name,
)
from headrace_checkpoint.metastore.emitted import EmittedRecords
from headrace_checkpoint.metastore.leases import CompactionLease
from headrace_checkpoint.metastore.outbox import Outbox

SPANS = {
    "follows the stored position": ((10,), (20,), True),
    "overlaps": ((9,), (20,), False),
    "leaves a gap": ((11,), (20,), False),
    "lies wholly behind": ((2,), (5,), False),
    "takes the partition for new": ((), (20,), False),
}
SEQUENCES = {
    "fills a hole": ([12], True),
    "starts just above the floor": ([11], True),
    "touches the floor": ([10, 11], False),
    "touches a range": ([12, 13], False),
    "touches a range in a later block": ([12, 9000], False),
    "lies beside a range in a later block": ([8999, 9001], True),
}


def publish(metastore, *, epoch=None, row=None, **parts):
    with metastore.publishing("i", CheckpointDelta(epoch=epoch or metastore.load("i").epoch, **parts)):
        if row is not None:
            metastore.database.run("INSERT INTO sink VALUES (?)", (row,))


class TestMetastore:
    @pytest.fixture
    def metastore(self, store):
        store.execute("CREATE TABLE sink (n INTEGER)")
        with store.metastore() as metastore:
            metastore.install()
            metastore.create("i", identity={"cluster": "c"}, topics={"t": "id"}, positions={"p": (10,)})
            yield metastore

    @pytest.mark.parametrize(("after", "through", "applies"), SPANS.values(), ids=list(SPANS))
    def test_a_span_and_its_rows_apply_together_or_not_at_all(
        self, metastore, store, after, through, applies
    ):
        before = metastore.load("i")
        spans = {"a": Span((), (1,)), "p": Span(after, through)}
        with contextlib.nullcontext() if applies else pytest.raises(Conflict) as refusal:
            publish(metastore, spans=spans, row=1)
        assert store.count("sink") == applies
        assert metastore.load("i").positions == ({"a": (1,), "p": through} if applies else {"p": (10,)})
        assert applies or refusal.value.stored == before

    def test_a_new_partition_cannot_begin_with_a_gap(self, metastore):
        with pytest.raises(Conflict):
            publish(metastore, spans={"new": Span((4,), (5,))})

    @pytest.mark.parametrize("through", [(10,), (9,)])
    def test_a_delta_cannot_stand_still_or_go_back(self, through):
        with pytest.raises(ValueError, match="forward"):
            CheckpointDelta(epoch="e", spans={"p": Span((10,), through)})

    def test_positions_of_four_parts_keep_their_order(self, metastore):
        publish(metastore, spans={"q": Span((), (9, 2**62, -1, 0))})
        publish(metastore, spans={"q": Span((9, 2**62, -1, 0), (10, 0, 3, 7))})
        assert metastore.load("i").covers("q", (9, 2**62 + 1, 0, 1))
        assert not metastore.load("i").covers("q", (10, 0, 4, 7))

    @pytest.mark.parametrize(("numbers", "applies"), SEQUENCES.values(), ids=list(SEQUENCES))
    def test_sequences_apply_only_if_none_is_published(self, metastore, store, numbers, applies):
        publish(metastore, sequences={"p": Sequences.of([13, 14, 9000])})
        with contextlib.nullcontext() if applies else pytest.raises(Conflict):
            publish(metastore, sequences={"p": Sequences.of(numbers)}, row=1)
        assert store.count("sink") == applies
        assert list(metastore.load("i").sequences["p"]) == sorted([13, 14, 9000, *numbers * applies])

    def test_the_floor_only_rises_and_takes_the_ranges_below_it(self, metastore, store):
        publish(metastore, sequences={"p": Sequences.of(range(12, 20_000, 2))})
        publish(metastore, floors={"p": 19_995})
        publish(metastore, floors={"p": 50})
        checkpoint = metastore.load("i")
        assert (checkpoint.floor("p"), list(checkpoint.sequences["p"])) == (19_995, [19_996, 19_998])
        assert store.count("headrace_sequences") == 1
        with pytest.raises(Conflict):
            publish(metastore, sequences={"p": Sequences.of([13])})

    def test_it_judges_random_deltas_as_the_pure_rule_does(self, metastore):
        chance, model, verdicts = random.Random(1), metastore.load("i"), set()
        for step in range(150):
            low = chance.randrange(step * 200, step * 200 + 9000)
            delta = CheckpointDelta(
                epoch=model.epoch,
                sequences={"s": Sequences.of(chance.sample(range(low, low + 300), 15))},
                floors={"s": chance.randrange(step * 250 + 1)} if step % 5 == 0 else {},
            )
            verdicts.add(applies := model.accepts(delta))
            with contextlib.nullcontext() if applies else pytest.raises(Conflict):
                publish(metastore, sequences=delta.sequences, floors=delta.floors)
                model = model.apply(delta)
            assert metastore.load("i") == model
        assert verdicts == {True, False}

    @pytest.mark.parametrize(
        "parts",
        [
            {"spans": {"p": Span((10,), (20,))}},
            {"spans": {"new": Span((), (20,))}},
            {"sequences": {"new": Sequences.of([5])}},
        ],
        ids=["a stored partition", "a new partition", "a shared stream"],
    )
    def test_of_racing_publishes_exactly_one_wins(self, metastore, store, parts):
        start = threading.Barrier(6)

        def race(number):
            with store.metastore() as own, contextlib.suppress(Conflict):
                own.load("i")
                start.wait()
                publish(own, row=number, **parts)
                return number

        with ThreadPoolExecutor(6) as pool:
            [winner] = [number for number in pool.map(race, range(6)) if number is not None]
        assert store.execute("SELECT n FROM sink") == [(winner,)]

    def test_an_error_in_the_body_moves_nothing(self, metastore, store):
        delta = CheckpointDelta(epoch=metastore.load("i").epoch, spans={"p": Span((10,), (20,))})
        with pytest.raises(KeyError), metastore.publishing("i", delta):
            metastore.database.run("INSERT INTO sink VALUES (1)")
            raise KeyError
        assert (store.count("sink"), metastore.load("i").position("p")) == (0, (10,))

    def test_a_reset_fences_the_old_epoch_and_is_recorded(self, metastore, store):
        old = metastore.load("i").epoch
        assert metastore.reset("i", {"other": (3,)}, topics={}).positions == {"p": (10,), "other": (3,)}
        with pytest.raises(Conflict) as refusal:
            publish(metastore, epoch=old, spans={"p": Span((10,), (20,))})
        assert refusal.value.stored.epoch != old
        assert store.execute("SELECT act FROM headrace_history ORDER BY id") == [("create",), ("reset",)]

    def test_a_deleted_checkpoint_stops_its_publishers(self, metastore, store):
        epoch = metastore.load("i").epoch
        metastore.delete("i")
        with pytest.raises(CheckpointGone):
            publish(metastore, epoch=epoch, spans={"p": Span((), (20,))}, row=1)
        assert store.count("sink") == store.count("headrace_positions") == 0

    def test_creating_it_again_changes_nothing(self, metastore):
        before = metastore.load("i")
        metastore.create("i", identity={"cluster": "x"}, topics={}, positions={"p": (0,), "q": (1,)})
        assert (metastore.load("i"), metastore.identity("i")) == (before, {"cluster": "c"})

    def test_runners_that_start_at_once_agree(self, store):
        start = threading.Barrier(6)

        def begin(number):
            with store.metastore() as own:
                start.wait()
                own.install()
                own.create("i", identity={}, topics={}, positions={"p": (number,)})
                return own.load("i")

        with ThreadPoolExecutor(6) as pool:
            first, *others = pool.map(begin, range(6))
        assert all(other == first for other in others)

    def test_a_newer_format_is_refused(self, metastore, store):
        store.execute("UPDATE headrace_version SET version = version + 1")
        with pytest.raises(ConfigError, match=r"format version 3.*Upgrade Headrace"):
            metastore.install()

    def test_dead_letters_come_back_whole(self, metastore):
        letter = DeadLetter(
            topic="t'%s?{x}",
            partition="p",
            position=(1, 2),
            cause="bad",
            payload=b"\0\xff",
            key=b"",
            timestamp_ms=2**50,
            headers=(("é", b"\0"), ("é", None)),
        )
        awkward = DeadLetter(topic="t", partition="p", position=(2,), cause="a \0 and a \ud800", payload=None)
        with metastore.database.transaction():
            metastore.dead_letters.add("i", [letter, awkward])
        first, second = (filed.letter for filed in metastore.dead_letters.each("i"))
        assert (first, second.cause) == (letter, r"a \0 and a \ud800")

    def test_only_fresh_heartbeats_count(self, metastore, store):
        beats = [Heartbeat(runner=runner, protocol=1, pipelines=[f"{runner}-000"]) for runner in "abc"]
        for beat in beats:
            metastore.heartbeats.beat("i", beat)
        store.execute("UPDATE headrace_heartbeats SET at = at - 11 WHERE runner = 'a'")
        metastore.heartbeats.leave("i", "b")
        assert metastore.heartbeats.fresh("i") == beats[2:]

    @pytest.mark.parametrize(("ahead_s", "counts"), [(0, True), (600, False), (-600, False)])
    def test_what_the_dead_have_left_lapses_though_the_clock_was_put_back(
        self, metastore, store, ahead_s, counts
    ):
        database = metastore.database
        emitted, stages = EmittedRecords(database, "i"), Outbox(database, "d")
        metastore.heartbeats.beat("i", Heartbeat(runner="dead", protocol=1))
        stages.record("stage", ingest="i", owner="dead")
        assert CompactionLease(database, "d", "dead").take()
        with database.transaction():
            emitted.reserve("topic", 1)
            [queue] = emitted.queues()
            assert emitted.claim(queue, "dead")
        times = {"heartbeats": "at", "staged_files": "at", "schemas": "compacting_at", "relays": "owned_at"}
        for table, at in times.items():
            store.execute(f"UPDATE headrace_{table} SET {at} = {at} + {ahead_s}")

        assert bool(metastore.heartbeats.fresh("i")) == counts
        assert stages.orphans(stages.read()) == ([] if counts else ["stage"])
        assert CompactionLease(database, "d", "next").take() != counts
        with database.transaction():
            assert emitted.claim(queue, "next") != counts

    def test_a_new_runner_forgets_those_killed_long_ago(self, metastore, store):
        for runner in "ab":
            metastore.heartbeats.beat("i", Heartbeat(runner=runner, protocol=1))
        store.execute("UPDATE headrace_heartbeats SET at = at - 3601 WHERE runner = 'a'")
        with store.metastore() as another:
            another.heartbeats.beat("i", Heartbeat(runner="c", protocol=1))
        assert sorted(store.execute("SELECT runner FROM headrace_heartbeats")) == [("b",), ("c",)]

    def test_looking_creates_nothing(self, store, tmp_path):
        with contextlib.closing(Metastore(store.url, client=client_name("i", "x"))) as metastore:
            assert metastore.ingests() == []
        assert not list(tmp_path.iterdir())
        assert store.count("headrace_version") == 0
