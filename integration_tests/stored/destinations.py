"""The kinds of destination that came with format 2. Their paths are relative, so that copies work."""

import pyarrow.parquet as pq

import headrace
from headrace.testing import MemoryBroker
from integration_tests.stored.records import CHANGE_COLUMNS, send_changes
from tests.support import Store
from tests.support.lakes import DeltaLake, IcebergLake

CATALOG = IcebergLake({"uri": "sqlite:///catalog.db", "warehouse": "warehouse"}, "shop.orders")
BY_CUSTOMER = "key=customer&key_from=value"
# By name: the sink, and its metastore.
INGESTS = {
    "routed": ("sqlite:///routed.db?table=of_{customer}", "sqlite:///routed.db"),
    "folders": ("parquet:///folders/{customer}", "sqlite:///folders/.headrace/metastore.db"),
    "delta": ("delta:///delta?partition_by=customer", None),
    "keyed_delta": (f"delta:///keyed_delta?{BY_CUSTOMER}", None),
    "iceberg": (f"{CATALOG.url}?partition_by=customer", "sqlite:///iceberg.db"),
}


def arguments(name, records):
    """Those of `headrace run`."""
    sink, metastore = INGESTS[name]
    flags = ["--name", name, "--until-caught-up", "--executor=tasks"]
    if name == "iceberg":  # The others find their own.
        flags += ["--metastore", metastore]
    return [f"sample:///orders?records={records}", sink, *flags]


def metastore_of(name):
    sink, metastore = INGESTS[name]
    return metastore or sink


def replicate(folder, count):
    """From the in-memory broker, which is the same each time."""
    with MemoryBroker(name="stored") as broker:
        source = send_changes(broker, count, has_time=True, id="items")
        sink = f"sqlite:///{folder}/replica.db?table=items"
        options = {"format": "debezium", "columns": CHANGE_COLUMNS, "until_caught_up": True}
        assert not headrace.run(headrace.Ingest(source, sink, **options), executor="tasks")[
            "items"
        ].dead_letters


def ids(name, folder):
    """Those that the destination's own readers find."""
    if name == "routed":
        store = Store(f"sqlite:///{folder}/routed.db")
        tables = store.execute("SELECT name FROM sqlite_master WHERE name GLOB 'of_*'")
        return sorted(number for (table,) in tables for (number,) in store.execute(f"SELECT id FROM {table}"))
    if name == "folders":
        return sorted(pq.read_table(folder / name)["id"].to_pylist())
    if name == "iceberg":
        return IcebergLake(CATALOG.settings, CATALOG.identifier).ids()
    return DeltaLake(folder / name).ids()
