"""Listing and replaying dead letters. The integration tests run the same class on PostgreSQL."""

import asyncio
import json
import threading

import pytest

import headrace
from headrace import Ingest, Replayed, replay
from headrace.cli import main
from headrace_checkpoint.dead_letters import DeadLetters
from tests.support import catch_up


def refuse_odd(record):
    if record["n"] % 2:
        raise headrace.Reject("odd \x1b[2J")
    return record


class TestReplay:
    @pytest.fixture
    def source(self, memory):
        return memory.url(memory.create_topic("events", partitions=2))

    @pytest.fixture
    async def half_dead(self, memory, source, store):
        memory.produce("events", [b'{"n": %d}' % n for n in range(4000)] + [b"\xff"])
        await catch_up(source, store.url, transform=refuse_odd)
        assert store.count() == 2000

    def assert_complete(self, store):
        assert store.execute("SELECT n FROM events ORDER BY n") == [(n,) for n in range(4000)]
        assert [letter.payload for letter in store.dead_letters()] == [b"\xff"]

    async def test_it_stores_what_now_fits_and_keeps_the_rest(self, half_dead, source, store):
        checkpoint = store.checkpoint()
        assert await replay(Ingest(source, store.url)) == Replayed(cleared=2000, rejected=1)
        assert await replay(Ingest(source, store.url)) == Replayed(rejected=1)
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
            await replay(Ingest(source, store.url))
        assert 2000 < store.count() < 4000
        await replay(Ingest(source, store.url))
        self.assert_complete(store)

    async def test_an_old_letter_overwrites_no_newer_row_and_undoes_no_delete(self, memory, source, store):
        payloads = [b'{"n": 1}', b'{"n": 3}', b'{"n": 5}', b'{"n": 2}', None]
        memory.produce("events", payloads, keys=[b"a", b"b", b"c", b"a", b"b"], partition=0)
        await catch_up(source, store.url, key="k", transform=refuse_odd)
        with pytest.raises(headrace.ConfigError, match="keyed by k"):
            await replay(Ingest(source, store.url))
        assert await replay(Ingest(source, store.url, key="k")) == Replayed(cleared=3)
        assert store.execute("SELECT k, n FROM events ORDER BY k") == [("a", 2), ("c", 5)]

    async def test_a_keyed_table_takes_no_letter_of_a_topic_since_made_anew(self, memory, source, store):
        memory.produce("events", [b'{"n": 1}'], keys=[b"a"], partition=0)
        await catch_up(source, store.url, key="k", transform=refuse_odd)
        memory.delete_topic("events")
        memory.produce(memory.create_topic("events"), [b'{"n": 2}'], keys=[b"a"])
        reset = ["checkpoint", "reset", store.url, "--name=events", f"--source={source}", "--to=earliest"]
        assert await asyncio.to_thread(main, [*reset, "--yes"]) == 0
        await catch_up(source, store.url, key="k")
        assert await replay(Ingest(source, store.url, key="k")) == Replayed(outdated=1)
        assert store.execute("SELECT n FROM events") == [(2,)]

    async def test_a_handler_gets_its_letters_with_their_keys(self, memory, source, store):
        seen = []

        async def handler(batch, tx):
            seen.extend((record.key, record.value, record.position) for record in batch)

        memory.produce("events", [b'{"n": 1}'], keys=[b"k"])
        await catch_up(source, handler, name="h", metastore=store.url, transform=refuse_odd)
        await replay(Ingest(source, handler, name="h", metastore=store.url))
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
        replayed = await run("replay", store.url, "--name=events", f"--source={source}")
        assert replayed == "events: 2,000 cleared, 1 rejected again\n"
        letter = json.loads(await run("list", store.url, "--json"))
        assert (letter["partition"], letter["position"], letter["payload_base64"]) == (
            "events-0",
            "2000",
            "/w==",
        )
