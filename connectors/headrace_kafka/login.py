"""As whom to connect to Kafka, and which other settings of aiokafka a user may choose."""

import asyncio
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from headrace import ConfigError, Option, Tls, Unavailable, Url

_CALLBACK_TIMEOUT_S = 5.0
_TOKEN = re.compile(r"[!-~]+")
_MECHANISMS = ("plain", "scram-sha-256", "scram-sha-512", "oauthbearer")

_PASSED_ON = {
    "client_rack": Option.text,
    **dict.fromkeys(
        (
            *("connections_max_idle_ms", "fetch_max_bytes", "fetch_max_wait_ms", "fetch_min_bytes"),
            *("heartbeat_interval_ms", "max_partition_fetch_bytes", "max_poll_interval_ms"),
            *("metadata_max_age_ms", "rebalance_timeout_ms", "request_timeout_ms", "retry_backoff_ms"),
        ),
        Option.count,
    ),
}
_REFUSED = {
    "enable_auto_commit auto_commit_interval_ms": "offsets would be committed before records are published",
    "auto_offset_reset": "records that the broker has removed would be skipped in silence; see start",
    "isolation_level": "aborted records would be stored",
    "check_crcs": "damaged records would be stored",
    "key_deserializer value_deserializer": "what they fail on could not be a dead letter; see format",
    "group_instance_id": "pipelines would fence each other, and keep their partitions after a drain",
    "partition_assignment_strategy": "all runners of an ingest must agree on it",
    "max_poll_records consumer_timeout_ms": "Headrace paces its own reads; see batch_size",
    "group_id": "set group",
    "client_id": "a dead pipeline is evicted by it; set consumer_name",
    "session_timeout_ms": "set session_timeout",
    "bootstrap_servers": "the URL names them",
    "security_protocol ssl_context": "set tls and the tls_ options",
    "sasl_mechanism sasl_plain_username sasl_plain_password sasl_oauth_token_provider": (
        "set sasl_mechanism, username, password, token or token_callback, as options of their own"
    ),
}


def _extensions(value: object) -> dict[str, str]:
    pairs = (
        value.items()
        if isinstance(value, Mapping)
        else (p.partition("=")[::2] for p in str(value).split(","))
    )
    found = {str(name).strip(): str(setting).strip() for name, setting in pairs}
    if not all(
        re.fullmatch("[A-Za-z]+", n) and n != "auth" and re.fullmatch("[ -~]+", v) for n, v in found.items()
    ):
        raise ValueError("a table, or name=value,name=value, such as logicalCluster=lkc-1")
    return found


OPTIONS = (
    *Tls.options,
    Option("username", "The user, for SASL PLAIN or SCRAM.", Option.text),
    Option("password", "That user's password.", Option.text, secret=True),
    Option("token", "A token that does not expire, for SASL OAUTHBEARER.", Option.text, secret=True),
    Option(
        "token_callback",
        "A function, module:function, that returns an OAUTHBEARER token for each new connection.",
        Option.function,
    ),
    Option(
        "sasl_mechanism",
        "With a password: plain (the default), scram-sha-256 or scram-sha-512. With a token: oauthbearer.",
        Option.choice(*_MECHANISMS),
    ),
    Option("sasl_extensions", "What to send with a token, as a table or name=value,name=value.", _extensions),
    Option.client_options("aiokafka's consumer", _PASSED_ON, _REFUSED),
)


class Login:
    """`mechanism` is as Kafka spells it, or None without SASL."""

    def __init__(self, url: Url, settings: Mapping[str, Any]) -> None:
        self.tls = Tls(settings)
        self.username: str | None = url.username or settings["username"]
        self.password: str | None = url.password or settings["password"]
        self._token: str | None = settings["token"]
        self._callback: Callable[[], Any] | None = settings["token_callback"]
        if bool(self.username) != bool(self.password):
            raise ConfigError("username and password go together: set both")
        ways = {"password": self.password, "token": self._token, "token_callback": self._callback}
        if len(given := [name for name, value in ways.items() if value]) > 1:
            raise ConfigError(f"{given[0]} and {given[1]} are two ways to log in. Keep one.")
        implied = "plain" if self.password else "oauthbearer" if given else None
        mechanism = settings["sasl_mechanism"] or implied
        if mechanism and (not given or (mechanism == "oauthbearer") == bool(self.password)):
            needed = "token or token_callback" if mechanism == "oauthbearer" else "username and password"
            raise ConfigError(f"sasl_mechanism={mechanism} needs {needed}")
        self.mechanism: str | None = mechanism and mechanism.upper()
        self.extensions: Mapping[str, str] = settings["sasl_extensions"] or {}
        if self.extensions and mechanism != "oauthbearer":
            raise ConfigError("sasl_extensions go with a token. Set token or token_callback, or remove them.")
        for address in url.hosts(9092):
            self.require_protected(address)

    def require_protected(self, address: str) -> None:
        if self.mechanism in ("PLAIN", "OAUTHBEARER"):  # SCRAM sends no password.
            self.tls.require_protected(address, "password" if self.password else "token")

    async def token(self) -> str:
        """What the callback raises is known by its type alone, since its text may quote a secret."""
        token: object = self._token
        if self._callback is not None:
            try:
                async with asyncio.timeout(_CALLBACK_TIMEOUT_S):
                    token = await _call(self._callback)
            except (OSError, Unavailable) as error:
                raise Unavailable(
                    f"token_callback gave no token ({type(error).__name__}). Check that its issuer answers "
                    f"within {_CALLBACK_TIMEOUT_S:g} s."
                ) from None
            except Exception as error:
                raise ConfigError(
                    f"token_callback raised {type(error).__name__}. Call it yourself to see why; it can "
                    "raise headrace.Unavailable to be tried again."
                ) from None
        if not isinstance(token, str) or not _TOKEN.fullmatch(token := token.strip()):
            origin = "what token_callback returned" if self._callback else "option token"
            raise ConfigError(f"{origin} is not a token. Give the token alone, as text without spaces.")
        return token


async def _call(callback: Callable[[], Any]) -> object:
    result = callback() if inspect.iscoroutinefunction(callback) else await asyncio.to_thread(callback)
    return await result if inspect.isawaitable(result) else result
