"""The time that emitted records carry, and how what ends aiokafka's sending task reaches the relay."""

import asyncio
import gc
from datetime import UTC, datetime, timedelta

import pytest
from aiokafka import errors

import headrace
from headrace import Emitted, Unavailable, Url
from headrace_checkpoint.databases.sqlite import Sqlite
from headrace_kafka.emitter import KafkaEmitter


@pytest.fixture(autouse=True, scope="module")
def _collect():
    """aiokafka leaves futures that log when they are freed, which should not be in another file's test."""
    yield
    gc.collect()


@pytest.mark.parametrize("error", [errors.KafkaConnectionError, errors.InvalidTxnState])
async def test_a_failure_while_it_looks_for_its_coordinator_is_retried(kafka, error):
    async def fail(*_):
        raise error

    emitter = KafkaEmitter(Url.parse(kafka.url(topic := kafka.create_topic())))
    try:
        await emitter.open(f"headrace-{topic}", "")
        emitter._producer._sender._coordinators.clear()
        emitter._producer.client.coordinator_lookup = fail
        with pytest.raises(Unavailable):
            await emitter.send([(1, Emitted("", b"{}"))])
    finally:
        await emitter.close()


@pytest.fixture
def relayed(kafka, tmp_path, monkeypatch):
    """Forwards one record, with the metastore's clock off by `skew`, and returns what the topic then has."""
    source, out, now = kafka.create_topic(), kafka.create_topic(), Sqlite.fragments["now"]
    kafka.produce(source, [b'{"id": 1}'])
    options = {"metastore": f"sqlite:///{tmp_path}/shop.db", "until_caught_up": True}

    def forward(batch, connection):
        for record in batch:
            batch.emit(record.value)

    async def relayed(skew):
        monkeypatch.setitem(Sqlite.fragments, "now", f"({now} + {skew.total_seconds()})")
        await headrace.consume(kafka.url(source), forward, name="news", emit=kafka.url(out), **options)
        found = []
        async with asyncio.timeout(60):
            # Kafka confirms a commit before it has written the marker that readers wait for.
            while not found:
                await headrace.consume(kafka.url(out), lambda b, _: found.extend(b), name="reader", **options)
        return found

    return relayed


async def test_a_record_has_the_time_of_the_metastore_and_not_of_its_runner(relayed):
    skew, began = timedelta(days=-1), datetime.now(UTC).replace(microsecond=0)
    [record] = await relayed(skew)
    assert began <= record.timestamp - skew <= datetime.now(UTC)


async def test_a_time_that_kafka_refuses_is_named_and_the_record_waits(relayed):
    with pytest.raises(headrace.ConfigError, match=r"its clock and that of the metastore's machine disagree"):
        await relayed(timedelta(days=1))
    assert [record.value for record in await relayed(timedelta())] == [{"id": 1}]
