"""Whatever ends aiokafka's sending task reaches the relay as what it was."""

import gc

import pytest
from aiokafka import errors

from headrace import Emitted, Unavailable, Url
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
