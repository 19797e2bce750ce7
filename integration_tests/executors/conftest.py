import pytest

from integration_tests.executors.cluster import Cluster
from integration_tests.harness import create_table


@pytest.fixture(scope="session")
def running_cluster():
    with Cluster().running() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """With both its nodes. Every test that uses it must leave no actor behind."""
    running_cluster.restore_node()
    yield running_cluster
    running_cluster.until_no_actor_is_left()


@pytest.fixture
def store(postgres_store):
    create_table(postgres_store)
    return postgres_store
