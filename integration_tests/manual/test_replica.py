"""The guide to replicating a database. `test_debezium.py` runs its demo, with real Debezium."""

import duckdb
import pytest

from tests.support import Store
from tests.support.debezium import Table, field
from tests.support.manual import example
from tests.support.servers.connect import postgres_connector

GUIDE = "docs/guides/replicate-a-database.md"
CHANGES = [("r", 1, "a"), ("c", 2, "b"), ("u", 1, "c"), ("d", 2, "")]


@pytest.fixture(scope="session")
def changes(kafka):
    orders = Table("orders", field("id", "int32"), field("card", "string"))
    values = [orders.value(op, {"id": id, "card": card}, n) for n, (op, id, card) in enumerate(CHANGES, 1)]
    keys = [orders.key(id=id) for _, id, _ in CHANGES]
    kafka.produce(kafka.create_topic(orders.topic), values, keys=keys)


def test_its_commands(changes, shop, command):
    runs = [example(f"{GUIDE}:sh:{number}").commands()[0][1:] for number in range(3)]
    for words in runs:
        command(*map(shop.localize, words), "--until-caught-up").succeeds(timeout_s=None)
    assert shop.store.dicts("SELECT * FROM orders") == [{"id": 1, "card": "c"}]
    assert Store("sqlite:///shop.db").dicts("SELECT * FROM public_orders") == [{"id": 1}]
    history = duckdb.sql("SELECT _op, id FROM 'history/orders/*.parquet' ORDER BY _lsn").fetchall()
    assert history == [("snapshot", 1), ("insert", 2), ("update", 1), ("delete", 2)]


def test_its_connector_is_the_demos():
    shown = dict(line.split("=") for line in example(f"{GUIDE}:properties:0").text.splitlines())
    assert shown.items() <= postgres_connector("postgresql://app@localhost/shop", "shop").items()
