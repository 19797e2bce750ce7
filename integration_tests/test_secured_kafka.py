"""Kafka behind TLS and SASL, each with a right and a wrong credential."""

import asyncio
import os
import re
import threading
from pathlib import Path

import pytest

import headrace
from headrace_kafka._client import connections as dialer
from integration_tests import secured
from integration_tests.harness import Feed, create_table
from integration_tests.secured import WRONG, ingests, refusal
from tests.support import soon
from tests.support.servers.secured_kafka import SecuredKafka

pytestmark = pytest.mark.xdist_group("secured_kafka")
BY_PASSWORD = ["plain", "scram-sha-256", "scram-sha-512"]


@pytest.fixture(scope="module")
def server(certificates):
    with SecuredKafka(certificates) as server:
        yield server


@pytest.fixture
def feed(server):
    return Feed(server, partitions=2)


@pytest.fixture
def at(server, feed):
    return lambda listener, host="127.0.0.1": f"kafka://{host}:{server.ports[listener]}/{feed.topic}"


async def test_tls_and_a_client_option(feed, at, sqlite_store, certificates, caplog):
    secured.log_everything(caplog)
    tuning = {"fetch_max_wait_ms": 57}
    await ingests(feed, at("tls"), sqlite_store, tls_ca=certificates.ca, client_options=tuning)
    assert "max_wait_time=57" in caplog.text


async def test_the_certificate_and_the_name_are_verified(at, certificates):
    assert "cannot be trusted" in await refusal(at("tls"), tls=True)
    assert "Set tls_ca" in await refusal(at("tls"), tls_ca=certificates.stranger_ca)
    assert "not valid for 'localhost'" in await refusal(at("tls", "localhost"), tls_ca=certificates.ca)
    assert "Set tls_ca" in await refusal(at("tls"), tls_ca=certificates.stranger_ca, tls_verify="ca")


async def test_verifying_less_has_to_be_asked_for(feed, at, certificates):
    for options in ({"tls_verify": "ca", "tls_ca": certificates.ca}, {"tls_verify": "none"}):
        source = secured.source_at(at("tls", "localhost"), **options)
        assert list((await source.describe()).topics) == [feed.topic]
        await source.close()


async def test_mutual_tls(feed, at, sqlite_store, certificates):
    url = f"{at('mutual')}?tls_ca={certificates.ca}"
    assert "wants a client certificate" in await refusal(url)
    stranger = {"tls_cert": certificates.stranger_cert, "tls_key": certificates.stranger_key}
    assert "refused the client certificate" in await refusal(url, **stranger)
    await ingests(feed, url, sqlite_store, tls_cert=certificates.client_cert, tls_key=certificates.client_key)


@pytest.mark.parametrize("mechanism", BY_PASSWORD)
async def test_a_password(server, feed, at, sqlite_store, certificates, mechanism, caplog):
    secured.log_everything(caplog)
    url = f"{at('sasl')}?tls_ca={certificates.ca}&sasl_mechanism={mechanism}&username={server.username}"
    assert "refused the user or password" in await refusal(url, password=WRONG)
    await ingests(feed, url, sqlite_store, password=server.password)
    assert "SaslHandShakeRequest" in caplog.text
    assert not re.search(f"{server.password}|{WRONG}|auth_bytes", caplog.text)


async def test_a_password_in_the_url_and_without_tls(server, feed, at, sqlite_store):
    url = at("bare", f"{server.username}:{server.password}@127.0.0.1")
    await ingests(feed, url, sqlite_store, sasl_mechanism="scram-sha-512")


async def test_the_wrong_kind_of_listener_is_named(server, feed, at, certificates):
    login = {"username": server.username, "password": WRONG}
    assert "speaks only TLS" in await refusal(at("tls"))
    assert "does not speak TLS" in await refusal(feed.url(), tls=True)
    assert "takes no SASL login" in await refusal(feed.url(), **login)
    assert "wants a login by scram-sha-512." in await refusal(at("bare"), **login)
    assert "wants a login by oauthbearer or plain or" in await refusal(at("sasl"), tls_ca=certificates.ca)


async def test_a_token(server, feed, at, sqlite_store, certificates, caplog):
    secured.log_everything(caplog)
    url, token = f"{at('sasl')}?tls_ca={certificates.ca}", server.token()
    for wrong in (WRONG, server.token(-60)):
        assert "refused the token" in await refusal(url, token=wrong)
    await ingests(feed, url, sqlite_store, token=token)
    assert token not in caplog.text


async def test_sasl_extensions_go_with_the_token(server, feed, at, sqlite_store, certificates, monkeypatch):
    sent, step = [], dialer._Bearer.step

    async def noted(*arguments):
        sent.append(await step(*arguments))
        return sent[-1]

    monkeypatch.setattr(dialer._Bearer, "step", noted)
    url = f"{at('sasl')}?tls_ca={certificates.ca}"
    await ingests(feed, url, sqlite_store, token=server.token(), sasl_extensions="logicalCluster=lkc-1")
    assert sent[0][0].endswith(b"\x01logicalCluster=lkc-1\x01\x01")


async def test_throttled_logins_are_an_outage(server, at, certificates, monkeypatch):
    """Amazon MSK's words, put in the place of this broker's answer."""
    step = dialer._Bearer.step

    async def throttled(bearer, answer):
        return await step(bearer, answer if answer is None else b"[id]: Too many connects")

    monkeypatch.setattr(dialer._Bearer, "step", throttled)
    source = secured.source_at(at("sasl"), tls_ca=certificates.ca, token=server.token())
    with pytest.raises(headrace.Unavailable, match="throttles"):
        await source.describe()
    await source.close()


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_a_token_callback_is_called_in_each_process(
    feed, at, server, sqlite_store, certificates, tmp_path, kind
):
    token = server.token()

    def plain():
        if kind == "plain":
            assert threading.current_thread() is not threading.main_thread()
        (tmp_path / f"{os.getpid()}.pid").touch()
        return token

    async def awaited():
        await asyncio.sleep(0)
        return plain()

    options = {"tls_ca": certificates.ca, "token_callback": plain if kind == "plain" else awaited}
    await ingests(feed, at("sasl"), sqlite_store, executor="processes", **options)
    assert len(list(tmp_path.glob("*.pid"))) == 2


async def test_a_token_callback_that_fails(at, certificates):
    def raising(error):
        def callback():
            raise error(WRONG)

        return callback

    url = f"{at('sasl')}?tls_ca={certificates.ca}"
    assert "token_callback raised KeyError" in await refusal(url, token_callback=raising(KeyError))
    assert "is not a token" in await refusal(url, token_callback=lambda: (WRONG, 900))
    with pytest.raises(headrace.Unavailable, match=r"token_callback gave no token \(ConnectionError\)"):
        await secured.source_at(url, token_callback=raising(ConnectionError)).describe()


async def test_tokens_are_renewed_until_one_is_refused(server, feed, at, sqlite_store, certificates):
    lifetime_s, given = [3], []

    def callback():
        given.append(server.token(lifetime_s[0]))
        return given[-1]

    create_table(sqlite_store)
    ingest = headrace.Ingest(at("sasl"), sqlite_store.sink(), tls_ca=certificates.ca, token_callback=callback)
    with pytest.raises(headrace.ConfigError, match="refused the token"):
        async with headrace.Service([ingest]) as service:
            feed.send(10)
            await soon(lambda: sqlite_store.count() == 10)
            so_far = len(given)
            await soon(lambda: len(given) > so_far + 3)
            feed.send(10)
            await soon(lambda: sqlite_store.count() >= 20)
            lifetime_s[0] = -60
            await service.wait()
    feed.audit(sqlite_store).check()


def test_the_command_keeps_secrets(command, server, feed, at, sqlite_store, certificates, tmp_path):
    token = server.token()
    Path(tmp_path, "tokens.py").write_text(f"def fresh():\n    return {token!r}\n")
    options = {"tls_ca": certificates.ca, "token_callback": "tokens:fresh"}
    wrong = command(
        "run", at("bare", f"me:{WRONG}@127.0.0.1") + "?sasl_mechanism=scram-sha-512", "sqlite:///t.db"
    )
    assert secured.is_refused_in_one_line(wrong, "refused the user or password.*Check username")
    assert secured.keeps_secrets(command, feed, at("sasl"), sqlite_store, [token], **options)
