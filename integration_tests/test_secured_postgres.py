"""PostgreSQL as it is run in production: TLS, PG* variables, schemas, narrow roles and PgBouncer."""

import json
import os
import signal
from contextlib import closing
from urllib.parse import quote

import pytest

import headrace
from headrace.testing import MemoryBroker
from headrace.testing.servers.server import free_port
from headrace_checkpoint import client_name, open_database
from integration_tests import secured
from integration_tests.harness import Feed, create_table
from integration_tests.secured import WRONG
from tests.sinks import test_handlers
from tests.support import Store, eventually
from tests.support.servers.secured_postgres import PgBouncer, SecuredPostgres

pytestmark = pytest.mark.xdist_group("secured_postgres")
PASSWORD = "p@ss/w?rd"


@pytest.fixture(scope="module")
def server(certificates):
    with SecuredPostgres(certificates) as server:
        Store(server.create_database()).execute(
            f"CREATE ROLE narrow LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE reader LOGIN SUPERUSER"
        )
        yield server


@pytest.fixture(scope="module")
def bouncer(server):
    with PgBouncer(server, {"narrow": PASSWORD}) as bouncer:
        yield bouncer


@pytest.fixture
def direct(server):
    return Store(server.create_database())


@pytest.fixture
def pooled(server, bouncer, direct):
    return Store(direct.url.replace(server.address, bouncer.address))


@pytest.fixture
def memory():
    with MemoryBroker() as broker:
        yield broker


@pytest.fixture
def load(memory):
    """Sends records and ingests them."""
    memory.create_topic("events")

    async def load(sink, count=3, **options):
        memory.produce("events", [json.dumps({"n": n}).encode() for n in range(count)])
        ingest = headrace.Ingest(memory.url("events"), sink, until_caught_up=True, **options)
        async with headrace.Service([ingest]) as service:
            await service.wait()

    return load


def name_of(store):
    return store.url.rpartition("/")[2]


def ask(url, query="SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"):
    with closing(open_database(url)) as database, database.transaction(read_only=True):
        return database.rows(query)[0][0]


def refusal(url):
    with pytest.raises(headrace.ConfigError) as raised:
        ask(url)
    assert WRONG not in str(raised.value)
    return str(raised.value)


def remote(url):
    """The same server under a name that is not this machine's. Nothing looks the name up."""
    return f"{url.replace('127.0.0.1', 'db.invalid')}?hostaddr=127.0.0.1"


def test_another_machine_is_verified_by_default(direct, certificates):
    url = remote(direct.url)
    assert "Set sslrootcert" in refusal(url)
    assert "Set sslrootcert" in refusal(f"{url}&sslrootcert={certificates.stranger_ca}")
    assert 'does not match host name "db.invalid"' in refusal(f"{url}&sslrootcert={certificates.ca}")
    assert ask(f"{url}&sslrootcert={certificates.ca}&sslmode=verify-ca") is True
    assert ask(f"{url}&sslmode=require") is True
    assert "If it takes only TLS" in refusal(f"{url}&sslmode=disable")


def test_this_machine_is_verified_once_an_authority_is_named(direct, certificates, monkeypatch):
    assert ask(direct.url) is True
    assert ask(f"{direct.url}?sslrootcert={certificates.ca}") is True
    assert "Set sslrootcert" in refusal(f"{direct.url}?sslrootcert={certificates.stranger_ca}")
    monkeypatch.setenv("SSL_CERT_FILE", certificates.ca)
    assert ask(f"{direct.url}?sslmode=verify-full") is True


def test_another_machine_without_tls_has_to_be_asked_for(pooled, monkeypatch):
    assert "set sslmode=disable" in refusal(remote(pooled.url))
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert ask(remote(pooled.url), "SELECT 1") == 1


def test_a_client_certificate(server, direct, certificates):
    url = f"postgresql://reader@{server.address}/{name_of(direct)}?sslrootcert={certificates.ca}"
    assert "Set sslcert" in refusal(url)
    assert "Set sslcert" in refusal(
        f"{url}&sslcert={certificates.stranger_cert}&sslkey={certificates.stranger_key}"
    )
    assert ask(f"{url}&sslcert={certificates.client_cert}&sslkey={certificates.client_key}") is True


async def test_several_hosts(server, direct, load):
    down = f"127.0.0.1:{free_port()}"
    for hosts in (f"{down},{server.address}", f"{server.address},{down}"):
        url = direct.url.replace(server.address, hosts)
        assert "password authentication failed" in refusal(url.replace(server.password, WRONG))
        await load(url)
    assert direct.count() == 6
    with pytest.raises(headrace.Unavailable, match="read-only"):
        ask(
            direct.url.replace(server.address, f"{down},{server.address}")
            + "?options=-cdefault_transaction_read_only%3Don"
        )


async def test_a_socket_directory(server, direct, load):
    folder, login = server.socket_directory, f"postgresql://{server.user}:{server.password}@"
    await load(f"{login}{quote(folder, safe='')}:{server.port}/{name_of(direct)}")
    await load(url := f"{login}/{name_of(direct)}?host={folder}&port={server.port}")
    assert direct.count() == 6
    assert "password authentication failed" in refusal(url.replace(server.password, WRONG))


def test_the_command_takes_pg_variables(command, nats, server, direct, certificates):
    feed = Feed(nats)
    feed.send(10)
    env = {"PGHOST": "127.0.0.1", "PGPORT": str(server.port), "PGUSER": server.user}
    env |= {"PGDATABASE": name_of(direct), "PGSSLROOTCERT": certificates.ca, "PGPASSWORD": server.password}
    arguments = ("run", feed.url(), "postgresql://?table=events", "--until-caught-up", "--log-level=debug")
    wrong = command(*arguments[:-1], env=env | {"PGPASSWORD": WRONG})
    untrusted = command(*arguments[:-1], env=env | {"PGSSLROOTCERT": certificates.stranger_ca})
    assert secured.is_refused_in_one_line(wrong, "password authentication failed")
    assert secured.is_refused_in_one_line(untrusted, "certificate verify failed. Set sslrootcert")
    assert server.password not in command(*arguments, env=env).succeeds().output
    assert direct.count() == 10


@pytest.mark.parametrize(
    ("way", "query"),
    [
        ("direct", "schema=Our%20Data"),
        ("pooled", "schema=Our%20Data"),
        ("direct", 'options=-csearch_path%3D"Our\\%20Data"'),
    ],
)
async def test_a_schema_holds_the_table_and_the_metastore(direct, load, way, query, request):
    direct.execute('CREATE SCHEMA "Our Data"')
    await load(f"{request.getfixturevalue(way).url}?{query}")
    ours = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename ~ '^(events|headrace_)'"
    assert direct.execute(ours) == [("Our Data",)]
    assert direct.execute('SELECT count(*) FROM "Our Data".events') == [(3,)]


def test_a_schema_that_is_missing_or_that_a_pooler_cannot_pass_on(pooled):
    assert "has no schema 'nowhere'" in refusal(f"{pooled.url}?schema=nowhere")
    assert "use schema=" in refusal(f"{pooled.url}?options=-csearch_path%3Dnowhere")


async def test_a_role_that_may_not_create_tables(server, direct, memory, load):
    narrow = f"postgresql://narrow:{quote(PASSWORD, safe='')}@{server.address}/{name_of(direct)}"
    direct.execute(f"REVOKE TEMPORARY ON DATABASE {name_of(direct)} FROM PUBLIC")
    direct.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(headrace.ConfigError, match="narrow may not create the metastore's tables"):
        await load(narrow)
    await load(direct.url)
    direct.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO narrow")
    await load(narrow)
    await load(f"{narrow}?table=events", name="another", allow_repeat=True)
    assert direct.count() == 9 + 12
    memory.produce("events", [b'{"n": 1, "new": 1}'])
    with pytest.raises(headrace.HeadraceError, match="must be owner of table events"):
        await load(narrow)


def test_several_pipelines_through_pgbouncer(command, nats, server, pooled, direct):
    assert "authentication failed" in refusal(pooled.url.replace(server.password, WRONG))
    create_table(direct)
    feed = Feed(nats)
    run = command("run", feed.url(ack_wait="2s"), pooled.sink(), "--pipelines=3")
    with feed.live():
        run.until(lambda: len(run.pipelines()) == 3 and direct.count() > 2000)
        os.kill(run.pipelines()[0], signal.SIGKILL)
        so_far = direct.count()
        run.until(lambda: direct.count() > so_far + 2000)
    run.until(lambda: direct.count() >= len(feed.sent))
    run.drain()
    feed.audit(direct).check()


def test_a_frozen_pipeline_is_ended_through_pgbouncer(pooled):
    frozen = open_database(pooled.url, client=client_name("events", "frozen"))
    with pooled.metastore() as metastore, closing(frozen):
        metastore.install()
        with pytest.raises(headrace.Unavailable), frozen.transaction():
            assert eventually(lambda: metastore.heartbeats.terminate_stale("events")) == ["frozen"]
            eventually(lambda: not frozen.rows("SELECT 1"))


async def test_a_keyed_table_through_pgbouncer(memory, pooled):
    memory.create_topic("events")
    for version in (1, 2):
        keys = [b"%d" % number for number in range(500)]  # Enough to go through a temporary table.
        memory.produce("events", [b'{"version": %d}' % version] * 500, keys=keys)
        ingest = headrace.Ingest(memory.url("events"), f"{pooled.url}?key=k", until_caught_up=True)
        async with headrace.Service([ingest]) as service:
            await service.wait()
    assert pooled.execute("SELECT version, count(*) FROM events GROUP BY 1") == [(2, 500)]


class TestHandlersThroughPgBouncer(test_handlers.TestHandlers):
    @pytest.fixture
    def store(self, pooled):
        return pooled
