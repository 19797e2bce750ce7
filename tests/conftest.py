import pytest

from headrace.testing import MemoryBroker
from tests.support import Store


@pytest.fixture
def store(tmp_path):
    return Store(f"sqlite:///{tmp_path}/store.db")


@pytest.fixture
def memory():
    with MemoryBroker() as broker:
        yield broker
