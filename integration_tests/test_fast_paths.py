"""Where Headrace reaches below a client's public API, the public path must give the same result."""

import json
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.structs import ConsumerRecord

from headrace.sinks.sql import postgres_copy
from headrace.testing.rig import Rig
from headrace_kafka._client import connections as dialer
from headrace_kafka._client import unpacking


async def test_kafkas_bare_records_equal_its_consumer_records(kafka, monkeypatch):
    topic = kafka.create_topic()
    for codec in (None, "gzip", "zstd"):
        settings = {"transactional_id": topic, "compression_type": codec}
        async with AIOKafkaProducer(bootstrap_servers=kafka.address, **settings) as producer:
            for end in (producer.abort_transaction, producer.commit_transaction):
                await producer.begin_transaction()
                for n in range(300):
                    value = None if n % 7 == 0 else json.dumps([codec, n]).encode()
                    await producer.send(
                        topic, value, key=b"k" * (n % 3), headers=[("h", b"%d" % n)] * (n % 3)
                    )
                await producer.flush()
                await end()

    async def read():
        async with Rig.on(kafka.url(topic)) as rig, rig.pipeline() as pipeline:
            chunks = await pipeline.take(900, max_bytes=20_000)
        # Again from the middle of a producer's batch.
        async with Rig.on(kafka.url(topic)) as rig:
            rig.publish([replace(chunks[0].select(range(5)), through=())])
            async with rig.pipeline() as pipeline:
                chunks += await pipeline.take(895)
        kinds = {type(message) for chunk in chunks for message in chunk.messages}
        return kinds, [chunk.dead_letter(index, "") for chunk in chunks for index in range(len(chunk))]

    fast_kinds, fast = await read()
    monkeypatch.setattr(unpacking, "PartitionRecords", type("OfAnotherVersion", (), {}))
    monkeypatch.setattr(dialer, "receive_in_place", lambda connection: None)
    public_kinds, public = await read()
    assert ConsumerRecord not in fast_kinds
    assert public_kinds == {ConsumerRecord}
    assert fast == public
    assert len(fast) == 900 + 895


@pytest.mark.parametrize("count", [0, 1, 2, 257, 258, 3000])
@pytest.mark.parametrize("first", ["x", "x" * 100_000], ids=["small", "larger than psycopg's buffer"])
def test_binary_copy_stores_the_same_rows_either_way(postgres_store, monkeypatch, count, first):
    rows = [(n, first if n == 0 else None if n % 3 else "é" * n) for n in range(count)]
    assert postgres_copy.format_row_binary is not None
    with postgres_store.connect() as connection:
        for table in ("fast", "public"):
            connection.execute(f"CREATE TABLE {table} (n BIGINT, t TEXT)")
            with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["int8", "text"])
                postgres_copy.write_binary(copy, [rows[:300], [], rows[300:301], rows[301:]])
            assert connection.execute(f"SELECT * FROM {table} ORDER BY n").fetchall() == rows
            monkeypatch.setattr(postgres_copy, "format_row_binary", None)
