"""As whom to connect to Pulsar, and which other settings of pulsar-client a user may choose."""

import asyncio
import math
import re
import ssl
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import pulsar

from headrace import ConfigError, Option, Tls, Url

from . import protocol
from .oauth2 import OAUTH2_OPTIONS, OAuth2
from .web import require_https

_PASSED_ON = {
    "concurrent_lookup_requests": Option.count,
    "io_threads": Option.count,
    "listener_name": Option.text,
}
_REFUSED = {
    "operation_timeout_seconds connection_timeout_ms": "set request_timeout",
    "logger log_conf_file_path": "the client's log can deadlock at exit, and corrupts standard output",
    "consumer_type subscription_type": "only a Failover subscription keeps a partition's order",
    "initial_position": "the checkpoint decides where to read; see start",
    "dead_letter_policy": "records would go to another topic and count as read",
    "receiver_queue_size": "set prefetch",
    "service_url": "the URL names the brokers",
    "authentication": "set token, tls_cert or the oauth2_ options, as options of their own",
    "use_tls tls_trust_certs_file_path tls_allow_insecure_connection tls_validate_hostname": (
        "set tls, tls_ca or tls_verify, as options of their own"
    ),
}


def _hosts(value: object) -> str:
    names = [
        str(name).strip().lower()
        for name in (value if isinstance(value, list | tuple) else str(value).split(","))
    ]
    if not all(re.fullmatch(r"(\*\.)?[\w.-]+|[0-9a-f:]+", name) for name in names):
        raise ValueError("host names without ports, such as broker-1.example.com or *.example.com")
    return ",".join(names)


OPTIONS = (
    # pulsar-client cannot read an encrypted key.
    *(option for option in Tls.options if option.name != "tls_key_password"),
    Option("token", "A token to log in with, also at admin_url.", Option.text, secret=True),
    Option(
        "trusted_hosts",
        "Other brokers' hosts, with commas, that admin_url may redirect the token to.",
        _hosts,
    ),
    *OAUTH2_OPTIONS,
    Option("request_timeout", "How long to wait for a broker's answer.", Option.duration, "5s"),
    Option.client_options("pulsar.Client", _PASSED_ON, _REFUSED),
)


class Login:
    def __init__(self, url: Url, settings: Mapping[str, Any]) -> None:
        if url.username or url.password:
            raise ConfigError("a pulsar:// URL takes no user or password; set token instead")
        if url.scheme == "pulsar+ssl":
            if settings["tls"] is False:
                raise ConfigError(
                    "the URL starts with pulsar+ssl://, but tls is false. Remove one of the two."
                )
            settings = {**settings, "tls": True}
        self.tls = Tls({**settings, "tls_key_password": None})
        self.timeout_s: float = settings["request_timeout"]
        self.hosts = url.hosts(6651 if self.tls.enabled else 6650)
        self.address = ",".join(self.hosts)
        self._token: str | None = settings["token"]
        self._passed_on: Mapping[str, Any] = settings["client_options"] or {}
        self.listener: str | None = self._passed_on.get("listener_name")
        self._trusted = [host.rpartition(":")[0].strip("[]").lower() for host in self.hosts]
        self._trusted += filter(None, (settings["trusted_hosts"] or "").split(","))
        has_oauth2 = any(settings[option.name] for option in OAUTH2_OPTIONS)
        self.oauth2 = OAuth2(settings, self.tls) if has_oauth2 else None
        if self._token and self.oauth2:
            raise ConfigError("token and OAuth2 are two ways to log in. Keep one.")
        if self._token and not self._token.isascii():
            raise ConfigError("option token is not a token. Give the token alone, in ASCII.")
        self.has_token = bool(self._token or self.oauth2)
        self.is_secured = self.tls.enabled or self.has_token
        if self.tls.enabled and (self._token or self.oauth2):
            for name in ("admin_url", "oauth2_issuer"):
                if (settings[name] or "").startswith("http:"):
                    raise ConfigError(
                        f"with TLS, {name} starts with https://, or it would give the login away"
                    )
        self.require_protected(self.hosts)
        if self.has_token and settings["admin_url"]:
            require_https(self.tls, settings["admin_url"], "token")

    def require_protected(self, addresses: Sequence[str]) -> None:
        for address in addresses if self.has_token else ():
            self.tls.require_protected(address, "token")

    def trusts(self, host: str, *, is_encrypted: bool) -> bool:
        """Whether a redirect may take the token there. A public authority vouches for no cluster."""
        is_vouched_for = is_encrypted and bool(self.tls.ca) and self.tls.verify == "full"
        return is_vouched_for or any(fnmatchcase(host, trusted) for trusted in self._trusted)

    def keywords(self) -> dict[str, Any]:
        """Those of `pulsar.Client`, which by itself checks no host name and trusts certifi's authorities."""
        tls, authentication = self.tls, None
        if self.oauth2:
            authentication = pulsar.AuthenticationOauth2(self.oauth2.parameters())
        elif self._token:
            authentication = pulsar.AuthenticationToken(self._token)
        elif tls.cert:
            authentication = pulsar.AuthenticationTLS(tls.cert, tls.key)
        return {
            "service_url": f"{'pulsar+ssl' if tls.enabled else 'pulsar'}://{self.address}",
            "authentication": authentication,
            "tls_trust_certs_file_path": tls.ca or ssl.get_default_verify_paths().cafile,
            "tls_validate_hostname": tls.verify == "full",
            "tls_allow_insecure_connection": tls.verify == "none",
            "tls_certificate_file_path": tls.cert,
            "tls_private_key_file_path": tls.key,
            "operation_timeout_seconds": math.ceil(self.timeout_s),
            "connection_timeout_ms": math.ceil(self.timeout_s * 1000),
            **self._passed_on,
        }

    def token(self, context: ssl.SSLContext) -> str | None:
        """May block."""
        return self.oauth2.token(context) if self.oauth2 else self._token

    def refused_by(self, server: str) -> ConfigError:
        if self._token or self.oauth2:
            return ConfigError(f"{server} refused the token. Check that it is in date and for this cluster.")
        if self.tls.cert:
            return self.tls.client_rejected_error(server, "it is no login there")
        return ConfigError(
            f"{server} wants a login. Set token, tls_cert and tls_key, or the oauth2_ options."
        )

    async def credentials(self) -> tuple[str, str]:
        """The method and the secret of a login."""
        token = (
            await asyncio.to_thread(lambda: self.token(self.tls.context())) if self.oauth2 else self._token
        )
        return "token" if token else "tls" if self.tls.cert else "none", token or ""

    async def examine(self) -> None:
        """Log in at each host by ourselves. Raises `ConfigError` if one refuses us and none lets us in."""
        frame = protocol.connect_frame(*await self.credentials())
        attempts = [asyncio.to_thread(self._is_admitted, host, frame) for host in self.hosts]
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
        if True not in outcomes:
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome

    def _is_admitted(self, host: str, frame: bytes) -> bool:
        server = f"Pulsar at {host}"
        verdict = protocol.verdict(self.tls.examine(server, host, protocol.connect_frame(), login=frame))
        if verdict == "AuthenticationError":
            raise self.refused_by(server)
        return verdict == "Ok"
