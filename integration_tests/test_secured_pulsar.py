"""Pulsar behind TLS, tokens and OAuth2, on its own protocol and at admin_url."""

import asyncio
import http.server
import json
import ssl
import threading
from urllib.parse import parse_qsl

import pytest

import headrace
from integration_tests import secured
from integration_tests.harness import Feed
from integration_tests.secured import WRONG, ingests, refusal
from tests.support.servers.secured_pulsar import SecuredPulsar

pytestmark = pytest.mark.xdist_group("secured_pulsar")
CLIENT_SECRET = "the+client/s3cret&"


@pytest.fixture(scope="module")
def server(certificates):
    with SecuredPulsar(certificates) as server:
        yield server


@pytest.fixture
def feed(server):
    return Feed(server, partitions=2)


@pytest.fixture
def url(server, feed):
    return f"pulsar://127.0.0.1:{server.tls_port}/{feed.topic}"


@pytest.fixture
def admin_url(server):
    return f"https://127.0.0.1:{server.tls_admin_port}"


@pytest.fixture
async def issuer(server, certificates):
    """Gives the role `reader` to one client, and nothing while the test's event loop is blocked."""
    loop = asyncio.get_running_loop()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, {"token_endpoint": f"{issuer.url}/token"})

        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            issuer.asked.append((self.headers["User-Agent"] or "", form))
            if form["client_secret"] == CLIENT_SECRET:
                self.answer(issuer.status, {"access_token": server.token(), "expires_in": 3600})
            else:
                self.answer(401, {"error": "invalid_client"})

        def answer(self, status, body):
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(60)
            self.send_response(status)
            self.send_header("Content-Length", str(len(text := json.dumps(body).encode())))
            self.end_headers()
            self.wfile.write(text)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server_cert, certificates.server_key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as issuer:
        issuer.socket = context.wrap_socket(issuer.socket, server_side=True)
        issuer.url, issuer.asked, issuer.status = f"https://127.0.0.1:{issuer.server_port}", [], 200
        threading.Thread(target=issuer.serve_forever, args=(0.05,)).start()
        yield issuer
        issuer.shutdown()


async def test_a_token(server, feed, url, admin_url, sqlite_store, certificates, caplog):
    secured.log_everything(caplog)
    url += f"?tls_ca={certificates.ca}"
    assert f"Pulsar at 127.0.0.1:{server.tls_port} refused the token" in await refusal(url, token=WRONG)
    assert "wants a login" in await refusal(url)
    assert "Grant this role consume" in await refusal(url, token=server.token("nobody"))
    await ingests(feed, url, sqlite_store, token=server.token(), client_options="io_threads=2")
    assert server.token() not in caplog.text


async def test_the_scheme_with_ssl(server, feed, url, sqlite_store, certificates):
    url = url.replace("pulsar:", "pulsar+ssl:")
    assert "cannot be trusted" in await refusal(url, token=server.token())
    await ingests(
        feed, url, sqlite_store, token=server.token(), tls_ca=certificates.ca, request_timeout="30s"
    )


async def test_a_token_follows_a_redirect_only_to_a_trusted_host(server, feed):
    class Redirecting(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(307)
            self.send_header("Location", server.admin_url + self.path)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Redirecting) as front:
        threading.Thread(target=front.serve_forever, args=(0.05,)).start()
        url = f"pulsar://localhost:{server.port}/{feed.topic}?admin_url=http://localhost:{front.server_port}"
        try:
            assert "add it to trusted_hosts" in await refusal(url, token=server.token())
            source = secured.source_at(url, token=server.token(), trusted_hosts="127.0.0.1")
            assert all((await source.describe()).topics.values())
            await source.close()
        finally:
            front.shutdown()


async def test_a_token_at_the_admin_url(server, url, admin_url, certificates):
    url += f"?tls_ca={certificates.ca}&admin_url={admin_url}"
    assert f"admin API at {admin_url} refused the token" in await refusal(url, token=WRONG)
    assert f"admin API at {admin_url} wants a login" in await refusal(url)
    assert "Let it show the topic's stats" in await refusal(url, token=server.token("nobody"))


async def test_the_certificate_and_the_name_are_verified(server, url, admin_url, certificates):
    right, wrong = (
        {"token": server.token(), "tls_ca": ca} for ca in (certificates.ca, certificates.stranger_ca)
    )
    assert "cannot be trusted" in await refusal(url, tls=True)
    assert "Set tls_ca" in await refusal(url, **wrong)
    assert "not valid for 'localhost'" in await refusal(url.replace("127.0.0.1", "localhost"), **right)
    assert f"admin API at {admin_url} cannot be trusted" in await refusal(url, admin_url=admin_url, **wrong)
    misnamed = admin_url.replace("127.0.0.1", "localhost")
    assert "not valid for 'localhost'" in await refusal(url, admin_url=misnamed, **right)


async def test_the_client_verifies_by_itself_too(server, feed, url, certificates, monkeypatch):
    """Only the first hosts are examined, and the client goes on to those that they advertise."""

    async def pass_anything(login):
        return

    monkeypatch.setattr("headrace_pulsar.login.Login.examine", pass_anything)
    misnamed = url.replace("127.0.0.1", "localhost")
    for address, ca in ((url, certificates.stranger_ca), (misnamed, certificates.ca)):
        source = secured.source_at(address, token=server.token(), tls_ca=ca)
        with pytest.raises(headrace.Unavailable, match="SSLCertVerificationError"):
            await source.describe()
        with pytest.raises(headrace.Unavailable, match="ConnectError"):
            await source.sample({f"{feed.topic}-partition-0": ()}, 1, wants_schemas=False)
        await source.close()
    source = secured.source_at(misnamed, token=server.token(), tls_ca=certificates.ca, tls_verify="ca")
    assert list((await source.describe()).topics) == [feed.topic]
    await source.close()


async def test_mutual_tls(feed, url, admin_url, sqlite_store, certificates):
    url += f"?tls_ca={certificates.ca}"
    stranger = {"tls_cert": certificates.stranger_cert, "tls_key": certificates.stranger_key}
    assert "refused the client certificate" in await refusal(url, **stranger)
    assert "refused the client certificate" in await refusal(url, admin_url=admin_url, **stranger)
    ours = {"tls_cert": certificates.client_cert, "tls_key": certificates.client_key}
    await ingests(feed, url, sqlite_store, admin_url=admin_url, **ours)


async def test_the_wrong_kind_of_port_is_named(server, feed, url, certificates):
    assert "speaks only TLS" in await refusal(url, token=WRONG)
    assert "does not speak TLS" in await refusal(feed.url(), tls=True)
    assert "wants a login" in await refusal(feed.url())


async def test_oauth2(feed, url, admin_url, sqlite_store, certificates, issuer):
    options = {"tls_ca": certificates.ca, "oauth2_client_id": "me", "oauth2_issuer": issuer.url}
    assert "refused us with 401" in await refusal(url, oauth2_client_secret=WRONG, **options)
    options |= {
        "oauth2_client_secret": CLIENT_SECRET,
        "oauth2_audience": "urn:pulsar",
        "oauth2_scope": "read",
    }
    untrusted = await refusal(url, **options | {"tls_ca": certificates.stranger_ca})
    assert f"issuer {issuer.url} cannot be trusted" in untrusted
    issuer.status = 503
    with pytest.raises(headrace.Unavailable, match="answered 503"):
        await secured.source_at(url, **options).describe()
    issuer.status, issuer.asked = 200, []
    await ingests(feed, url, sqlite_store, executor="processes", admin_url=admin_url, **options)
    assert {"httpx" in agent for agent, _ in issuer.asked} == {True, False}  # We, and pulsar-client.
    assert {(form["audience"], form["scope"]) for _, form in issuer.asked} == {("urn:pulsar", "read")}


def test_the_command_keeps_secrets(command, server, feed, url, admin_url, sqlite_store, certificates):
    url += f"?tls_ca={certificates.ca}"
    wrong = command("run", f"{url}&token={WRONG}", "sqlite:///t.db")
    assert secured.is_refused_in_one_line(wrong, "refused the token. Check")
    token = server.token()
    assert secured.keeps_secrets(command, feed, url, sqlite_store, [token], token=token, admin_url=admin_url)
