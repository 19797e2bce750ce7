"""NATS behind TLS, with each of its ways to log in."""

from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as forms

from integration_tests import secured
from integration_tests.harness import Feed
from integration_tests.secured import WRONG, ingests, refusal
from tests.support.servers.secured_nats import Nkey, SecuredNats


@pytest.fixture
def start(certificates):
    """Starts a server, and gives it, a feed, and a URL that trusts it."""
    started = []

    def start(by, **tls):
        started.append(server := SecuredNats(certificates, by, **tls))
        server.start()
        feed = Feed(server)
        return server, feed, feed.url(tls_ca=certificates.ca, ack_wait="2s")

    yield start
    for server in started:
        server.stop()


async def test_tls_is_verified(start, sqlite_store, certificates):
    _, feed, url = start("tls")
    assert "cannot be trusted" in await refusal(feed.url())
    assert "Set tls_ca" in await refusal(feed.url(), tls_ca=certificates.stranger_ca)
    assert "not valid for 'localhost'" in await refusal(url.replace("127.0.0.1", "localhost"))
    await ingests(feed, url, sqlite_store)


async def test_the_scheme_tls(start, nats, sqlite_store):
    assert "does not speak TLS" in await refusal(nats.url("ORDERS").replace("nats:", "tls:"))
    _, feed, url = start("tls")
    assert "cannot be trusted" in await refusal(feed.url().replace("nats:", "tls:"))
    await ingests(feed, url.replace("nats:", "tls:"), sqlite_store, request_timeout="30s")


async def test_tls_is_never_given_up(nats):
    assert "does not speak TLS" in await refusal(nats.url("ORDERS"), tls=True, token=WRONG)


async def test_a_server_that_starts_with_the_handshake(start, sqlite_store):
    _, feed, url = start("tls", handshake_first=True)
    await ingests(feed, url, sqlite_store, client_options="tls_handshake_first=true")


async def test_mutual_tls_with_an_encrypted_key(start, sqlite_store, certificates, tmp_path):
    _, feed, url = start("tls", verify=True)
    assert "wants a client certificate" in await refusal(url)
    stranger = {"tls_cert": certificates.stranger_cert, "tls_key": certificates.stranger_key}
    assert "refused the client certificate" in await refusal(url, **stranger)
    key = forms.load_pem_private_key(Path(certificates.client_key).read_bytes(), None)
    locked = key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.BestAvailableEncryption(b"pw")
    )
    (tmp_path / "locked.key").write_bytes(locked)
    ours = {"tls_cert": certificates.client_cert, "tls_key": tmp_path / "locked.key"}
    for password in (None, WRONG):
        assert "tls_key_password" in await refusal(url, tls_key_password=password, **ours)
    await ingests(feed, url, sqlite_store, tls_key_password="pw", **ours)


async def test_a_password(start, sqlite_store, caplog):
    server, feed, url = start("users")
    secured.log_everything(caplog)
    assert "wants a login" in await refusal(url)
    assert "Check username and password" in await refusal(url, username=server.username, password=WRONG)
    await ingests(feed, url.replace("://", f"://{server.username}:{server.password}@"), sqlite_store)
    assert server.password not in caplog.text


async def test_a_user_with_the_least_permissions(start, sqlite_store):
    server, feed, url = start("users")
    login = {"username": "narrow", "password": server.password}
    assert "Grant that permission" in await refusal(url, **login)
    await ingests(feed, url, sqlite_store, client_options={"inbox_prefix": "_INBOX_narrow"}, **login)
    assert feed.backlog(sqlite_store) == 0


async def test_a_token(start, sqlite_store):
    server, feed, url = start("token")
    assert "Check token" in await refusal(url.replace("://", f"://{WRONG}@"))
    await ingests(feed, url, sqlite_store, token=server.token)


async def test_an_nkey(start, sqlite_store):
    server, feed, url = start("users")
    assert "Check nkey_seed" in await refusal(url, nkey_seed=Nkey().seed)
    assert "holds no user's seed" in await refusal(url, nkey_seed=WRONG)
    await ingests(feed, url, sqlite_store, nkey_seed=server.nkey.seed)


async def test_a_credentials_file(start, sqlite_store, tmp_path):
    server, feed, url = start("operator")
    path = tmp_path / "reader.creds"
    assert "cannot read" in await refusal(url, credentials_file=path)
    path.write_text(WRONG)
    assert "holds no user's JWT" in await refusal(url, credentials_file=path)
    path.write_text(server.credentials(forged=True))
    assert "Check credentials_file" in await refusal(url, credentials_file=path)
    path.write_text(server.credentials(), newline="\r\n")
    await ingests(feed, url, sqlite_store, executor="processes", credentials_file=path)


def test_the_command_keeps_secrets(command, start, sqlite_store, tmp_path):
    server, feed, url = start("users")
    url += f"&username={server.username}"
    wrong = command("run", url, "sqlite:///t.db", env={"HEADRACE_PASSWORD": WRONG})
    assert secured.is_refused_in_one_line(wrong, "refused the login. Check username and password")
    (tmp_path / "password").write_text(f"{server.password}\n")
    assert secured.keeps_secrets(
        command, feed, url, sqlite_store, [server.password], password_file="password"
    )
