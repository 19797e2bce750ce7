"""What each format version stored opens whole, and its ingests go on exactly once from where they were."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import headrace
from headrace.testing import audit
from headrace_checkpoint.metastore.layout import VERSION
from integration_tests.secured import source_at
from integration_tests.stored import destinations
from integration_tests.stored.make import views
from integration_tests.stored.records import (
    ALL,
    CHANGE_COLUMNS,
    KEYS,
    REFUSED,
    STORED,
    record,
    send,
    send_changes,
)
from tests.support import Store, catch_up, operate

HERE = Path(__file__).parent
VERSIONS = sorted(folder.name for folder in HERE.glob("v[0-9]*"))
since_format_2 = pytest.mark.parametrize("sample", VERSIONS[1:], indirect=True)
GOOD = [record(number) for number in range(ALL) if number != REFUSED]


@pytest.fixture(params=VERSIONS)
def sample(request, tmp_path):
    return Path(shutil.copytree(HERE / request.param, tmp_path / "sample"))


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, sample):
    if request.param == "sqlite":
        return Store(f"sqlite:///{sample}/shop.db")
    (store := request.getfixturevalue("postgres_store")).execute((sample / "shop.sql").read_text())
    return store


@pytest.fixture(scope="session")
def orders(kafka):
    return send(kafka, "stored_orders", ALL)


@pytest.fixture(scope="session")
def clicks(nats):
    return send(nats, "stored_clicks", ALL)


@pytest.fixture(scope="session")
def changes(kafka):
    return send_changes(kafka, ALL)


async def adopt(store, ingest, url):
    """The sample's broker is gone. Its twin has the same records and positions, but other ids and times."""
    if store.execute("SELECT version FROM headrace_version") != [(1,)]:
        store.execute(f"UPDATE headrace_positions SET mark = NULL WHERE ingest = '{ingest}'")
    source = source_at(url)
    description = await source.describe()
    await source.close()
    [(identity, topics)] = store.execute(
        f"SELECT identity, topics FROM headrace_ingests WHERE ingest = '{ingest}'"
    )
    identity = json.loads(identity)
    if "cluster" in identity:
        identity["cluster"] = description.identity["cluster"]
    topics = {topic: description.topics[topic] for topic in json.loads(topics)}
    store.execute(
        f"UPDATE headrace_ingests SET identity = '{json.dumps(identity)}', topics = '{json.dumps(topics)}' "
        f"WHERE ingest = '{ingest}'"
    )


def within(now, then):
    """`now` without the fields that were added since."""
    if isinstance(then, dict):
        return {key: within(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [within(*pair) for pair in zip(now, then, strict=True)]
    return now


def assert_shown_as_then(url, sample, name):
    then = json.loads((sample / "shown.json").read_text())[name]
    assert then["checkpoint show"] and then["dead-letters list"]
    assert within(views(url), then) == then


def test_a_metastore_shows_all_that_it_did(store, sample):
    assert_shown_as_then(store.url, sample, store.dialect)


async def test_a_table_goes_on_and_its_dead_letter_is_replayed(store, orders):
    await adopt(store, "orders", orders)
    await catch_up(orders, store.sink("orders"))
    audit(GOOD, store.dicts("SELECT * FROM orders")).check()
    fixed = headrace.Ingest(orders, store.sink("orders"), transform=lambda order: {**order, "cents": 0})
    assert (await headrace.replay(fixed)).cleared == 1
    assert store.count("orders") == ALL


async def test_a_keyed_table_still_knows_which_record_is_the_newest(store, orders):
    sink = store.sink("latest") + "&key=customer"
    newest = store.execute("SELECT id FROM latest ORDER BY id")
    fixed = headrace.Ingest(orders, sink, transform=lambda order: {**order, "cents": 0})
    assert (await headrace.replay(fixed)).cleared == 1
    assert store.execute("SELECT id FROM latest ORDER BY id") == newest
    await adopt(store, "latest", orders)
    await catch_up(orders, sink)
    assert store.execute("SELECT id FROM latest ORDER BY id") == [(n,) for n in range(ALL - KEYS, ALL)]


@pytest.mark.parametrize("sample", ["v1"], indirect=True)
@pytest.mark.parametrize(("key_format", "stored"), [(None, '{"customer":"ada"}'), ("json", "ada")])
async def test_keys_stay_text_until_key_format_is_set(store, orders, key_format, stored):
    """Or each row that the first release stored under such a key would get a second one."""
    key = b'{"customer":"ada"}'.hex()
    literal = f"x'{key}'" if store.dialect == "sqlite" else f"'\\x{key}'"
    store.execute(f"UPDATE headrace_dead_letters SET key = {literal} WHERE ingest = 'latest'")
    options = {"key": "customer", "key_format": key_format, "transform": lambda order: {**order, "cents": 0}}
    assert (await headrace.replay(headrace.Ingest(orders, store.sink("latest"), **options))).cleared == 1
    assert store.execute(f"SELECT customer FROM latest WHERE id = {REFUSED}") == [(stored,)]


async def test_a_shared_stream_goes_on_around_what_was_published_above_its_floor(store, clicks):
    await adopt(store, "clicks", clicks)
    await catch_up(clicks, store.sink("clicks"))
    audit(GOOD, store.dicts("SELECT * FROM clicks")).check()


async def test_a_parquet_folder_gets_its_staged_file_and_goes_on(sample, orders):
    lake = sample / "lake"
    assert_shown_as_then(f"parquet:///{lake}", sample, "lake")
    assert list(lake.rglob("*.staged"))
    await adopt(Store(f"sqlite:///{lake}/.headrace/metastore.db"), "lake", orders)
    if (sample / "destinations").exists():  # Format 1 could not tell that it is a copy.
        await operate("checkpoint", "adopt", f"parquet:///{lake}", "--name=lake", "--yes")
    await catch_up(orders, f"parquet:///{lake}")
    audit(GOOD, pq.read_table(lake).to_pylist()).check()


def test_todays_format_has_a_sample():
    assert [f"v{number}" for number in range(1, VERSION + 1)] == VERSIONS


@since_format_2
async def test_changes_that_were_dead_letters_make_a_replica(store, changes):
    ingest = headrace.Ingest(changes, store.sink("items"), format="debezium", columns=CHANGE_COLUMNS)
    assert (await headrace.replay(ingest)).cleared == STORED
    assert store.execute("SELECT lsn FROM items ORDER BY id") == [(n,) for n in range(STORED - KEYS, STORED)]


@since_format_2
def test_a_replica_still_knows_which_changes_it_has_applied(sample):
    destinations.replicate(folder := sample / "destinations", ALL)
    found = Store(f"sqlite:///{folder}/replica.db").execute("SELECT lsn FROM items ORDER BY id")
    assert found == [(lsn,) for lsn in (*range(STORED - KEYS, STORED - 1), ALL - 1)]


@since_format_2
@pytest.mark.parametrize("name", destinations.INGESTS)
async def test_routes_and_lake_tables_go_on(sample, name, monkeypatch):
    def expected(records):
        return list(range(records - 4 if name == "keyed_delta" else 1, records + 1))

    monkeypatch.chdir(folder := sample / "destinations")
    for variable, value in destinations.CATALOG.environment.items():
        monkeypatch.setenv(variable, value)
    assert destinations.ids(name, folder) == expected(STORED)
    await operate("checkpoint", "adopt", destinations.metastore_of(name), "--name", name, "--yes")
    await operate("run", *destinations.arguments(name, ALL))
    assert destinations.ids(name, folder) == expected(ALL)
