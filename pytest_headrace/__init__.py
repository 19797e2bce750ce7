"""Headrace's fixtures. pytest loads this in every run, so it imports Headrace only once one is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from headrace.testing import Broker, Kafka, MemoryBroker, Nats, Postgres, Pulsar, Topic


@pytest.fixture(scope="session")
def headrace_kafka(pytestconfig: pytest.Config) -> Iterator[Kafka]:
    """A Kafka that all tests share. Kill or pause it at will: it is healed after each test."""
    yield from _server(pytestconfig, "Kafka")


@pytest.fixture(scope="session")
def headrace_pulsar(pytestconfig: pytest.Config) -> Iterator[Pulsar]:
    """A Pulsar that all tests share. Kill or pause it at will: it is healed after each test."""
    yield from _server(pytestconfig, "Pulsar")


@pytest.fixture(scope="session")
def headrace_nats(pytestconfig: pytest.Config) -> Iterator[Nats]:
    """A NATS that all tests share. Kill or pause it at will: it is healed after each test."""
    yield from _server(pytestconfig, "Nats")


@pytest.fixture(scope="session")
def headrace_postgres(pytestconfig: pytest.Config) -> Iterator[Postgres]:
    """A PostgreSQL that all tests share. Kill or pause it at will: it is healed after each test."""
    yield from _server(pytestconfig, "Postgres")


@pytest.fixture
def headrace_memory(pytestconfig: pytest.Config) -> Iterator[MemoryBroker]:
    """A new broker inside this process, for the `tasks` executor."""
    from headrace.testing import MemoryBroker
    from headrace.testing.healer import Healer

    with MemoryBroker() as broker, Healer.of(pytestconfig).tending(broker.restart):
        yield broker


@pytest.fixture
def headrace_kafka_topic(headrace_kafka: Kafka) -> Iterator[Topic]:
    """A fresh Kafka topic, which sends records and audits what became of them."""
    yield from _topic(headrace_kafka)


@pytest.fixture
def headrace_pulsar_topic(headrace_pulsar: Pulsar) -> Iterator[Topic]:
    """A fresh Pulsar topic, which sends records and audits what became of them."""
    yield from _topic(headrace_pulsar)


@pytest.fixture
def headrace_nats_topic(headrace_nats: Nats) -> Iterator[Topic]:
    """A fresh NATS stream, which sends records and audits what became of them."""
    yield from _topic(headrace_nats)


@pytest.fixture
def headrace_memory_topic(headrace_memory: MemoryBroker) -> Iterator[Topic]:
    """A fresh in-memory topic, which sends records and audits what became of them."""
    yield from _topic(headrace_memory)


@pytest.fixture
def headrace_postgres_url(headrace_postgres: Postgres) -> Iterator[str]:
    """The URL of a fresh PostgreSQL database."""
    url = headrace_postgres.create_database()
    yield url
    headrace_postgres.drop_database(url)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    # Read from the reports, because under xdist the servers belong to other processes.
    reports = (report for group in terminalreporter.stats.values() for report in group)
    for server in sorted({each for report in reports for each in getattr(report, "headrace_servers", ())}):
        terminalreporter.write_line(f"headrace: {server}")


def _server(config: pytest.Config, kind: str) -> Iterator[Any]:
    from headrace import testing
    from headrace.testing.healer import Healer

    with getattr(testing, kind)() as server, Healer.of(config).tending(server.heal, report=str(server)):
        yield server


def _topic(broker: Broker | MemoryBroker) -> Iterator[Topic]:
    from headrace.testing import Topic

    topic = Topic(broker)
    yield topic
    if topic.name in broker.topics():
        broker.delete_topic(topic.name)
