"""Mistakes in the options of a connection, which show before any server is asked."""

import pytest

import headrace
from headrace.admin.remedies import with_remedy
from headrace.ingest import plan_of
from headrace_checkpoint.databases.postgres_login import defaults, login_failure

KAFKA, PULSAR, NATS = (f"{scheme}://127.0.0.1/t" for scheme in ("kafka", "pulsar", "nats"))
MISTAKES = {
    f"{KAFKA}?password=hunter2": "username and password go together",
    f"{KAFKA}?username=me&password=hunter2&token=hunter2": "password and token are two ways",
    f"{KAFKA}?token=hunter2&sasl_mechanism=plain": "needs username and password",
    f"{KAFKA}?sasl_mechanism=OAUTHBEARER": "needs token or token_callback",
    f"{KAFKA}?token_callback=nowhere:token": "there is no 'nowhere'",
    f"{KAFKA}?tls=false&tls_ca=ca.pem": "tls_ca is set, but tls is false",
    f"{KAFKA}?tls_key=client.key": "set tls_cert",
    f"{KAFKA}?tls_key=-----BEGIN%20PRIVATE%20KEY-----hunter2": "by its path, not its content",
    f"{KAFKA}?client_options=enable_auto_commit=true": "enable_auto_commit is refused: offsets would be",
    f"{KAFKA}?client_options=auto.offset.reset=latest": "auto.offset.reset is refused: .* skipped in silence",
    f"{KAFKA}?client_options=isolation_level=read_uncommitted": "refused: aborted records",
    f"{KAFKA}?client_options=sasl_plain_password=hunter2": "as options of their own",
    f"{KAFKA}?client_options=fetch_max_wait=1": "Did you mean 'fetch_max_wait_ms'",
    f"{KAFKA}?client_options=fetch_max_bytes=hunter2": "fetch_max_bytes: .* expected a whole number",
    f"{KAFKA}?client_options=hunter2": "expected a table, or name=value",
    f"{PULSAR}?client_options=consumer_type=Shared": "refused: only a Failover subscription",
    f"{PULSAR}?tls=true&token=hunter2&admin_url=http://127.0.0.1": "admin_url starts with https",
    f"{PULSAR}?oauth2_client_secret=hunter2": "needs oauth2_issuer and oauth2_client_id too",
    f"{NATS}?client_options=allow_reconnect=true": "refused: messages in flight are lost",
    f"{NATS}?client_options=inbox_prefix=a.>": "a subject without wildcards",
}
VERIFIED = {"sslmode": "verify-full"}
DEFAULTS = {
    "no host": ({}, {}),
    "loopback": ({"host": "::1"}, {}),
    "a socket": ({"host": "/run/postgresql"}, {}),
    "another machine": ({"host": "db"}, VERIFIED),
    "another machine by its address": ({"host": "localhost", "hostaddr": "192.0.2.1"}, VERIFIED),
    "one of several": ({"host": "localhost,db"}, VERIFIED | {"target_session_attrs": "read-write"}),
    "the user's choice": ({"host": "a,b", "sslmode": "require", "target_session_attrs": "any"}, {}),
    "a service file": ({"host": "db", "service": "shop"}, {}),
}


@pytest.mark.parametrize(("url", "expected"), MISTAKES.items())
def test_a_mistake_is_named_and_no_secret_shown(url, expected, tmp_path):
    with pytest.raises(headrace.ConfigError, match=expected) as raised:
        headrace.Ingest(url, f"sqlite:///{tmp_path}/t.db")
    assert "hunter2" not in str(raised.value)


def test_files_that_cannot_be_used(tmp_path):
    def context(**given):
        return headrace.Tls({o.name: o.read(given.get(o.name)) for o in headrace.Tls.options}).context()

    path = tmp_path / "some.pem"
    with pytest.raises(headrace.ConfigError, match="option tls_ca: cannot read"):
        context(tls_ca=path)
    path.write_text("no PEM")
    with pytest.raises(headrace.ConfigError, match="holds no certificate"):
        context(tls_ca=path)
    with pytest.raises(headrace.ConfigError, match="cannot use the certificate"):
        context(tls_cert=path)


@pytest.mark.parametrize(
    "source",
    [
        "kafka://me:hunter2@127.0.0.1/t?tls_cert=/c.pem&tls_key_password=hunter2&client_options=client_rack=a",
        f"{PULSAR}?oauth2_issuer=https://127.0.0.1&oauth2_client_id=me&oauth2_client_secret=hunter2",
        "nats://hunter2@127.0.0.1/t?client_options=tls_handshake_first=true,inbox_prefix=mine",
        f"{NATS}?nkey_seed=hunter2&tls=true",
    ],
)
def test_a_remedy_keeps_the_settings_and_drops_the_secrets(source):
    sink = "postgresql://me:hunter2@127.0.0.1/d?schema=s&sslpassword=hunter2"
    remedy = str(with_remedy(headrace.SourceChanged("gone"), plan_of(headrace.Ingest(source, sink))))
    assert "hunter2" not in remedy
    assert "/d?schema=s" in remedy
    for name, value in headrace.Url.parse(source).query.items():
        assert (f"{name}=" in remedy) == (value != "hunter2")


@pytest.mark.parametrize(("given", "expected"), DEFAULTS.values(), ids=list(DEFAULTS))
def test_what_is_asked_of_libpq(given, expected, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    assert {key: value for key, value in defaults(given).items() if key != "sslrootcert"} == expected


@pytest.mark.parametrize(
    "cause",
    [
        "FATAL:  the database system is starting up",
        "FATAL:  sorry, too many clients already",
        "SSL SYSCALL error: EOF detected",
        "No such file or directory",
    ],
)
def test_an_outage_does_not_pass_for_a_wrong_login(cause):
    message = f'connection failed: connection to server at "db", port 5432 failed: {cause}'
    assert isinstance(login_failure(message, "PostgreSQL", is_mistake=False), headrace.Unavailable)


AWAY = "broker.invalid"
IN_THE_CLEAR = {
    "kafka password": (f"kafka://me:secret@{AWAY}/t", {}),
    "kafka token": (f"kafka://127.0.0.1,{AWAY}/t", {"token": "secret"}),
    "nats password": (f"nats://me:secret@{AWAY}/T", {}),
    "nats token": (f"nats://secret@{AWAY}/T", {}),
    "pulsar token": (f"pulsar://{AWAY}/t", {"token": "secret"}),
    "pulsar admin": ("pulsar://localhost/t", {"token": "secret", "admin_url": f"http://{AWAY}"}),
    "oauth2": (
        "pulsar://localhost/t",
        {"oauth2_issuer": f"http://{AWAY}", "oauth2_client_id": "me", "oauth2_client_secret": "s3cret"},
    ),
    "registry": ("kafka://localhost/t", {"format": "avro", "schema_registry": f"http://me:secret@{AWAY}"}),
}


@pytest.mark.parametrize(("source", "options"), IN_THE_CLEAR.values(), ids=list(IN_THE_CLEAR))
def test_a_secret_leaves_the_machine_in_the_clear_only_if_that_is_allowed(source, options):
    def plan(source, **more):
        options_now = {key: value.replace(AWAY, more.get("host", AWAY)) for key, value in options.items()}
        ingest = headrace.Ingest(source, "sqlite:///t.db", **options_now, allow_cleartext="allow" in more)
        return plan_of(ingest).source()

    with pytest.raises(headrace.ConfigError, match=f"would go to {AWAY}.*allow_cleartext"):
        plan(source)
    plan(source, allow=True)
    plan(source.replace(AWAY, "[::1]"), host="[::1]")
