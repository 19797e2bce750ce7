"""Listing and replaying dead letters. The integration tests run the same class on PostgreSQL."""

import asyncio
import json
import threading

import pytest

import headrace
from headrace import Ingest, Replayed, replay
from headrace.cli import main
from headrace_checkpoint.metastore.dead_letters import DeadLetters
from tests.support import catch_up, reset


def refuse_odd(record):
    if record["n"] % 2:
        raise headrace.Reject("odd \x1b[2J")
    return record


def as_is(record):
    return record


class TestReplay:
    @pytest.fixture
    def source(self, memory):
        return memory.url(memory.create_topic("events", partitions=2))

    @pytest.fixture
    async def half_dead(self, memory, source, store):
        memory.produce("events", [b'{"n": %d}' % n for n in range(4001)] + [b"\xff"])
        await catch_up(source, store.url, transform=refuse_odd)
        assert store.count() == 2001

    def assert_complete(self, store):
        assert store.execute("SELECT n FROM events ORDER BY n") == [(n,) for n in range(4001)]
        assert [letter.payload for letter in store.dead_letters()] == [b"\xff"]

    async def test_it_stores_what_now_fits_and_keeps_the_rest(self, half_dead, source, store):
        checkpoint = store.checkpoint()
        assert await replay(Ingest(source, store.url, transform=as_is)) == Replayed(cleared=2000, rejected=1)
        assert await replay(Ingest(source, store.url, transform=as_is)) == Replayed(rejected=1)
        self.assert_complete(store)
        assert store.checkpoint() == checkpoint

    async def test_two_at_once_store_each_letter_once(self, half_dead, source, store):
        both, met = threading.Barrier(2, timeout=60), set()

        def meet(record):
            # Both have read the same page before either writes.
            if threading.get_ident() not in met:
                met.add(threading.get_ident())
                both.wait()
            return record

        totals = await asyncio.gather(*(replay(Ingest(source, store.url, transform=meet)) for _ in range(2)))
        assert sum(each.cleared for each in totals) == 2000
        self.assert_complete(store)

    async def test_one_that_dies_before_a_commit_can_be_run_again(
        self, half_dead, source, store, monkeypatch
    ):
        resolve, calls = DeadLetters.resolve, []

        def dying(*arguments):
            calls.append(resolve(*arguments))
            if len(calls) == 2:
                raise MemoryError

        monkeypatch.setattr(DeadLetters, "resolve", dying)
        with pytest.raises(MemoryError):
            await replay(Ingest(source, store.url, transform=as_is))
        assert 2001 < store.count() < 4001
        await replay(Ingest(source, store.url, transform=as_is))
        self.assert_complete(store)

    async def test_an_old_letter_overwrites_no_newer_row_and_undoes_no_delete(self, memory, source, store):
        payloads = [b'{"n": 1}', b'{"n": 3}', b'{"n": 5}', b'{"n": 2}', None]
        memory.produce("events", payloads, keys=[b"a", b"b", b"c", b"a", b"b"], partition=0)
        await catch_up(source, store.url, key="k", transform=refuse_odd)
        with pytest.raises(headrace.ConfigError, match="keyed by k"):
            await replay(Ingest(source, store.url, transform=as_is))
        assert await replay(Ingest(source, store.url, key="k", transform=as_is)) == Replayed(cleared=3)
        assert store.execute("SELECT k, n FROM events ORDER BY k") == [("a", 2), ("c", 5)]

    async def test_a_keyed_table_takes_no_letter_of_a_topic_since_made_anew(self, memory, source, store):
        memory.produce("events", [b'{"n": 1}'], keys=[b"a"], partition=0)
        await catch_up(source, store.url, key="k", transform=refuse_odd)
        memory.delete_topic("events")
        memory.produce(memory.create_topic("events"), [b'{"n": 2}'], keys=[b"a"])
        await reset(source, store, "earliest")
        await catch_up(source, store.url, key="k")
        assert await replay(Ingest(source, store.url, key="k", transform=as_is)) == Replayed(outdated=1)
        assert store.execute("SELECT n FROM events") == [(2,)]

    async def test_a_handler_gets_its_letters_with_their_keys(self, memory, source, store):
        seen = []

        async def handler(batch, tx):
            seen.extend((record.key, record.value, record.position) for record in batch)

        memory.produce("events", [b'{"n": 1}'], keys=[b"k"])
        await catch_up(source, handler, name="h", metastore=store.url, transform=refuse_odd)
        await replay(Ingest(source, handler, name="h", metastore=store.url, transform=as_is))
        assert seen == [(b"k", {"n": 1}, (0,))]

    async def test_the_commands(self, half_dead, source, store, capsys):
        async def run(*arguments, status=0):
            assert await asyncio.to_thread(main, ["dead-letters", *arguments]) == status
            return "".join(capsys.readouterr())

        shown = await run("list", store.url, "--limit=2")
        assert len(shown.splitlines()) == 6
        assert "odd \\x1b[2J\n" in shown
        assert "has no ingest named 'evnets'. It has 'events'" in await run(
            "list", store.url, "--name=evnets", status=2
        )
        replaying = "replay", store.url, "--name=events", f"--source={source}"
        assert "has a transform" in await run(*replaying, status=2)
        replayed = await run(*replaying, "--transform=tests.admin.test_replay:as_is")
        assert replayed == "events: 2,000 cleared, 1 rejected again\n"
        letter = json.loads(await run("list", store.url, "--json"))
        assert (letter["partition"], letter["position"], letter["payload_base64"]) == (
            "events-1",
            "2000",
            "/w==",
        )

    async def test_a_reset_backwards_and_a_replay_store_each_record_once(self, half_dead, source, store):
        await reset(source, store, "earliest")
        store.execute("DELETE FROM events")
        assert await replay(Ingest(source, store.url, transform=as_is)) == Replayed(pending=2001)
        await catch_up(source, store.url)
        assert await replay(Ingest(source, store.url, transform=as_is)) == Replayed(rejected=1)
        self.assert_complete(store)

    async def test_letters_are_chosen_by_time_cause_and_id(self, half_dead, source, store, capsys):
        async def run(act, *flags):
            assert await asyncio.to_thread(main, ["dead-letters", act, store.url, "--json", *flags]) == 0
            return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

        [damaged] = await run("list", "--cause=not valid json")
        assert await run("list", f"--id={damaged['id']}") == [damaged]
        assert await run("list", "--cause=%") == await run("list", "--since=2999-01-01T00:00:00Z") == []
        assert len(await run("list", "--since=2000-01-01T00:00:00Z", "--limit=5000")) == 2001
        await run("purge", "--name=events", "--cause=JSON", "--yes")
        assert len(store.dead_letters()) == 2000
        [first] = await run("list", "--limit=1")
        ingest = Ingest(source, store.url, transform=as_is)
        assert await replay(ingest, ids=[first["id"]]) == Replayed(cleared=1)
        assert await replay(ingest, cause="odd") == Replayed(cleared=1999)

    async def test_letters_of_topics_that_alternate_are_replayed_in_one_transaction(
        self, memory, store, monkeypatch
    ):
        source = memory.url(*(memory.create_topic(name) for name in "ab"))
        for topic in "ababab":
            memory.produce(topic, [b'{"n": 1}'])
            await catch_up(source, store, transform=refuse_odd)
        claim, claims = DeadLetters.claim, []
        monkeypatch.setattr(DeadLetters, "claim", lambda *given: claims.append(1) or claim(*given))
        assert await replay(Ingest(source, store.sink(), transform=as_is)) == Replayed(cleared=6)
        assert len(claims) == 1
