"""Only a network error, or one that the protocol marks as retriable, is an outage and so retried."""

import pytest
from aiokafka import errors
from aiokafka.protocol.metadata import MetadataResponse_v1

from headrace import ConfigError, HeadraceError, Unavailable
from headrace.testing.rig import open_source
from headrace_kafka._client.connections import ConnectionFactory
from headrace_kafka._client.consumer import start_consumer
from headrace_kafka.errors import check, fetch_failure, translated

CODES = {
    "another broker leads": (6, Unavailable),
    "a disk of the broker's has failed": (56, Unavailable),
    "retriable, and unknown to the client": (100, Unavailable),
    "the broker does not know why": (-1, HeadraceError),
    "an unsupported version": (35, HeadraceError),
    "an invalid record": (87, HeadraceError),
}


@pytest.mark.parametrize(("code", "kind"), CODES.values(), ids=list(CODES))
def test_a_code_of_the_broker(code, kind):
    with pytest.raises(HeadraceError) as caught, translated("broker:9092"):
        check(code, "orders")
    failure = fetch_failure(code, "orders-1", 17)
    assert (type(caught.value), type(failure)) == (kind, kind)
    assert "orders-1 at offset 17" in str(failure)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ConnectionResetError(), Unavailable),
        (errors.KafkaError("Unexpected error during data retrieval"), HeadraceError),
        (errors.TopicAuthorizationFailedError(), ConfigError),
    ],
)
def test_an_error_of_the_client(error, kind):
    with pytest.raises(HeadraceError) as caught, translated("broker:9092"):
        raise error
    assert type(caught.value) is kind


async def test_a_broker_that_names_no_brokers_is_an_outage(monkeypatch):
    async def answer(*_):
        return MetadataResponse_v1([], -1, [])

    monkeypatch.setattr(ConnectionFactory, "_first_metadata", answer)
    connection = open_source("kafka://127.0.0.1:9/orders")._cluster._connection
    with pytest.raises(Unavailable), translated("broker:9092"):
        await start_consumer(**connection, group_id="group")


def test_an_outage_that_the_client_has_wrapped_is_one():
    wrapper = errors.KafkaError("Unexpected error during coordination")
    wrapper.__cause__ = errors.KafkaConnectionError()
    with pytest.raises(Unavailable), translated("broker:9092"):
        raise wrapper
