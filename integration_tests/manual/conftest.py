import pytest

from integration_tests.manual.shop import Shop, fill


@pytest.fixture(scope="session")
def orders(kafka):
    """The topic `orders`, which no example changes."""
    return fill(kafka, "orders")


@pytest.fixture
def shop(kafka, orders, postgres_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shop(kafka, postgres_store)
