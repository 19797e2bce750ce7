"""Real servers, each started by the first test that asks for it. One that cannot start fails the test.

All tests share them, so a test that kills or pauses one must leave it running.
"""

import pytest

from headrace.testing import servers


@pytest.fixture(scope="session")
def kafka():
    with servers.Kafka() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pulsar():
    with servers.Pulsar() as server:
        yield server


@pytest.fixture(scope="session")
def nats():
    with servers.Nats() as server:
        yield server
