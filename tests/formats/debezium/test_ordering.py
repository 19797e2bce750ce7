"""Whatever Debezium repeats, and however partitions and batches interleave, a replica ends as its source."""

import os
import random
from contextlib import ExitStack, closing

import pytest

import headrace
from headrace.contracts import Chunk
from headrace.ingest import plan_of
from headrace.pipeline.publisher import Publisher
from tests.formats.debezium.model import ORDERS, Source
from tests.support import catch_up

PLAIN = ["update"] * 4 + ["delete"]
KINDS = {
    "updates and deletes": PLAIN,
    "truncates": [*PLAIN * 3, "truncate"],
    "TOAST": [*PLAIN, *["update toast"] * 5],
    "new keys": [*PLAIN, *["move"] * 3],
    "all but new keys with TOAST": [*[*PLAIN, "update toast", "update toast", "move"] * 2, "truncate"],
    "all": [*[*PLAIN, "update toast", "update toast", "move", "move toast", "move toast"] * 2, "truncate"],
}
SEEDS = int(os.environ.get("HEADRACE_TEST_SEEDS", "4"))


def batches(topic, chance):
    """Each has the next records of some partitions. One partition can be far behind the others."""
    read, speeds = [0] * len(topic), [chance.choice([1, 1, 5, 25]) for _ in topic]
    most = chance.choice([2, 8, 40])
    while left := [number for number, records in enumerate(topic) if read[number] < len(records)]:
        batch = []
        for number in chance.choices(left, [speeds[each] for each in left], k=chance.randint(1, 3)):
            if records := topic[number][read[number] : read[number] + chance.randint(1, most)]:
                envelopes, payloads = map(list, zip(*records, strict=True))
                chunk = Chunk(
                    topic=ORDERS.topic,
                    partition=f"{ORDERS.topic}/{number}",
                    positions=Chunk.consecutive(read[number], len(records)),
                    payloads=payloads,
                    messages=envelopes,
                )
                batch.append(chunk)
                read[number] += len(records)
        yield batch


async def replicate(memory, store, topic, wanted, chance):
    """Two pipelines take turns at random, as if each batch followed a handoff. A final row must stay."""
    source = memory.url(memory.create_topic(ORDERS.topic, partitions=len(topic)))
    await catch_up(source, store.url, format="debezium", name="shop")
    ingest = headrace.Ingest(source, store.url, format="debezium", name="shop")
    plan, publishers = plan_of(ingest), []
    with ExitStack() as stack:
        for name in ("one", "other"):
            metastore = stack.enter_context(closing(plan.metastore(name)))
            writer = stack.enter_context(closing(plan.open_writer(metastore)))
            publishers.append(Publisher("shop", metastore, writer, ordered=True))
        final = set()
        for batch in batches(topic, chance):
            (publisher := chance.choice(publishers)).restart()
            publisher.publish(batch)
            before, final = final, {key for key, row in rows_of(store).items() if row == wanted.get(key)}
            assert before <= final
    return ingest


def rows_of(store):
    return {row["id"]: row for row in store.dicts("SELECT * FROM orders")} if store.count("orders") else {}


async def run(memory, store, kinds, seed, *, partitions):
    chance = random.Random(f"{kinds} {seed}")
    source = Source(chance, KINDS[kinds], partitions=partitions)
    topic = source.capture(chance.choice([5, 15, 60]), kills=chance.randrange(4))
    return source, await replicate(memory, store, topic, source.rows, chance)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kinds", KINDS)
async def test_a_replica_ends_as_its_source(memory, store, kinds, seed):
    source, _ = await run(memory, store, kinds, seed, partitions=1 if kinds == "all" else 3)
    assert [letter.cause for letter in store.dead_letters("shop")] == []
    assert rows_of(store) == source.rows


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_toast_that_moves_between_partitions_ends_right_or_as_a_dead_letter(memory, store, seed):
    source, ingest = await run(memory, store, "all", seed, partitions=3)
    while store.dead_letters("shop") and (await headrace.replay(ingest)).cleared:
        pass
    causes = [letter.cause for letter in store.dead_letters("shop")]
    assert causes or rows_of(store) == source.rows
    assert all("new snapshot" in cause or "Replay it" in cause for cause in causes)
