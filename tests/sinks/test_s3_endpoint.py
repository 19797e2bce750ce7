import pytest

from headrace import ConfigError
from headrace.sinks.files.s3 import s3_endpoint


@pytest.fixture(autouse=True)
def session_token(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2")
    monkeypatch.delenv("AWS_ALLOW_HTTP", raising=False)


def test_a_session_token_does_not_cross_the_network_in_the_clear_unless_allowed(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://s3.invalid:9000")
    with pytest.raises(ConfigError, match=r"s3\.invalid:9000 unencrypted.*AWS_ALLOW_HTTP=true") as refusal:
        s3_endpoint()
    assert "hunter2" not in str(refusal.value)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    assert s3_endpoint() == "http://s3.invalid:9000"


@pytest.mark.parametrize("endpoint", ["https://s3.invalid", "http://127.0.0.1:9000", "http://[::1]:9000"])
def test_it_goes_over_tls_or_to_loopback(monkeypatch, endpoint):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
    assert s3_endpoint() == endpoint
