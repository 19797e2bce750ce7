"""Real servers, each started by the first test that asks for it. One that cannot start fails the test.

All tests share them, so a test that kills or pauses one must leave it running.
"""

import zlib
from collections import defaultdict

import pytest

from headrace.testing import servers
from integration_tests.harness import Command
from tests.support import Store
from tests.support.servers.certificates import Certificates
from tests.support.servers.registry import SchemaRegistry
from tests.support.servers.seaweedfs import SeaweedFS

# Each broker and each store is still met by every test that takes both.
LEFT_TO_LONG_RUNS = {("kafka", "sqlite"), ("pulsar", "postgresql"), ("nats", "postgresql")}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send the tests of a Java broker to two workers, so that only those start one."""
    stores = defaultdict(set)
    for item in items:
        stores[item.path, item.originalname].add(parameters(item).get("store"))
    for item in items:
        given = parameters(item)
        if (
            len(stores[item.path, item.originalname]) > 1
            and (given.get("broker"), given["store"]) in LEFT_TO_LONG_RUNS
        ):
            item.add_marker(pytest.mark.long)
        for broker in ("pulsar", "kafka"):
            if broker in (*item.fixturenames, given.get("broker")) and not item.get_closest_marker(
                "xdist_group"
            ):
                item.add_marker(pytest.mark.xdist_group(f"{broker}-{zlib.crc32(item.nodeid.encode()) % 2}"))


def parameters(item):
    found = getattr(getattr(item, "callspec", None), "params", {})
    return {name: value for name, value in found.items() if isinstance(value, str)}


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


@pytest.fixture(scope="module")
def registry():
    with SchemaRegistry() as server:
        yield server


@pytest.fixture(scope="module")
def seaweedfs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with SeaweedFS() as server:
            yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(params=["kafka", "nats", "pulsar"])
def broker(request):
    """Each real broker in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    """An empty database of each kind in turn."""
    return request.getfixturevalue("sqlite_store" if request.param == "sqlite" else "postgres_store")


@pytest.fixture
def sqlite_store(tmp_path):
    return Store(f"sqlite:///{tmp_path}/store.db")


@pytest.fixture
def postgres_store(postgres):
    return Store(postgres.create_database())


@pytest.fixture
def command(tmp_path):
    """Starts `headrace` with the given arguments, and kills what is left of it after the test."""
    started = []

    def start(*arguments, env=None):
        started.append(Command(tmp_path, *arguments, env=env))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        print(f"--- headrace {each.pid}\n{each.output[-4000:]}")
