import pytest

from tests.formats.mock_registry import MockRegistry


@pytest.fixture
def registry():
    with MockRegistry() as registry:
        yield registry
