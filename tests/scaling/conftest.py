import pytest


@pytest.fixture
def source(memory):
    return memory.url(memory.create_topic("events", partitions=2))
