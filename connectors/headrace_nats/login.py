"""As whom to connect to NATS, and which other settings of nats-py a user may choose."""

import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nats.aio.client import RawCredentials

from headrace import ConfigError, Option, Tls, Url

from .subjects import is_name

_EXAMINE_TIMEOUT_S = 1.5
_MOST_BYTES = 1 << 20
_CREDENTIALS = re.compile(r"BEGIN NATS USER JWT-+\s+(\S+)\s.*BEGIN USER NKEY SEED-+\s+(\S+)", re.DOTALL)
_SEED = re.compile(r"SU[A-Z2-7]{56}")


def _subject(value: object) -> str:
    if not all(map(is_name, Option.text(value).split("."))):
        raise ValueError("a subject without wildcards, such as _INBOX_reader")
    return str(value)


_PASSED_ON = {
    "dont_randomize": Option.flag,
    "inbox_prefix": _subject,
    "max_outstanding_pings": Option.count,
    "ping_interval": Option.duration,
    "tls_handshake_first": Option.flag,
    "tls_hostname": Option.text,
}
_REFUSED = {
    "allow_reconnect max_reconnect_attempts reconnect_time_wait": (
        "messages in flight are lost with a connection, so Headrace must make the next one itself"
    ),
    "error_cb closed_cb": "Headrace learns of a lost connection through it",
    "verbose": "Headrace reads the server's answers itself, and expects no +OK",
    "name": "set consumer_name",
    "servers": "the URL names them",
    "tls": "set tls and the tls_ options, as options of their own",
    "user password token user_credentials nkeys_seed nkeys_seed_str": (
        "set username, password, token, nkey_seed or credentials_file, as options of their own"
    ),
}

OPTIONS = (
    *Tls.options,
    Option("username", "The user to log in as.", Option.text),
    Option("password", "That user's password.", Option.text, secret=True),
    Option("token", "A token to log in with.", Option.text, secret=True),
    Option("nkey_seed", "The seed of a user's NKey, which starts with SU.", Option.text, secret=True),
    Option("credentials_file", "A .creds file, with a user's JWT and seed.", Option.file),
    Option("domain", "The JetStream domain that the stream is in, as behind a leaf node.", _subject),
    Option("api_prefix", "The prefix under which another account's JetStream API is imported.", _subject),
    Option("request_timeout", "How long to wait for the server's answer.", Option.duration, "4s"),
    Option.client_options("nats-py's connection", _PASSED_ON, _REFUSED),
)


class Login:
    """`way` is the option that holds the credential, or None."""

    def __init__(self, url: Url, settings: Mapping[str, Any]) -> None:
        self.address = url.authority
        if url.scheme == "tls":
            if settings["tls"] is False:
                raise ConfigError("the URL starts with tls://, but tls is false. Remove one of the two.")
            settings = {**settings, "tls": True}
        self.tls = Tls(settings)
        self.timeout_s: float = settings["request_timeout"]
        if (domain := settings["domain"]) and settings["api_prefix"]:
            raise ConfigError("domain and api_prefix are two ways to say where JetStream is. Keep one.")
        self.api_prefix: str = settings["api_prefix"] or (f"$JS.{domain}.API" if domain else "$JS.API")
        self._hosts = url.hosts(4222)
        self._settings = settings = dict(settings)
        self._passed_on: Mapping[str, Any] = settings["client_options"] or {}
        if url.password:
            settings |= {"username": url.username, "password": url.password}
        elif url.username:
            # As in NATS's own tools, a name without a password is a token.
            settings["username" if settings["password"] else "token"] = url.username
        if bool(settings["username"]) != bool(settings["password"]):
            raise ConfigError("username and password go together: set both")
        ways = [name for name in ("password", "token", "nkey_seed", "credentials_file") if settings[name]]
        if len(ways) > 1:
            raise ConfigError(f"{ways[0]} and {ways[1]} are two ways to log in. Keep one.")
        self.way = ways[0] if ways else None
        if self.way in ("password", "token"):  # A seed only signs what the server sends.
            for address in self._hosts:
                self.tls.require_protected(address, self.way)

    def keywords(self) -> dict[str, Any]:
        """Those of nats-py's `connect`. Blocks to read files, so that each connection has what is in them."""
        settings = self._settings
        keywords = {"servers": [f"nats://{host}" for host in self._hosts], **self._passed_on}
        if self.tls.enabled:
            keywords["tls"] = self.tls.context()
        if self.way == "password":
            keywords |= {"user": settings["username"], "password": settings["password"]}
        elif self.way == "token":
            keywords["token"] = settings["token"]
        elif self.way == "nkey_seed":
            keywords["nkeys_seed_str"] = _checked(settings["nkey_seed"].strip(), "option nkey_seed")
        elif self.way == "credentials_file":
            keywords["user_credentials"] = _read_credentials(settings["credentials_file"])
        return keywords

    def refusal(self, error: Exception, greeting: Mapping[str, Any]) -> ConfigError | None:
        """What to raise if a connection's `error` shows a mistake. `greeting` is the server's INFO."""
        server, said = f"NATS at {self.address}", str(error).lower()
        if "authorization violation" in said or "expired" in said.partition("authentication")[2]:
            if self.way is None:
                return ConfigError(
                    f"{server} wants a login. Set username and password, token, nkey_seed or "
                    "credentials_file, or a tls_cert that it knows."
                )
            names = "username and password" if self.way == "password" else self.way
            return ConfigError(
                f"{server} refused the login. Check {names}, and that the user is still valid."
            )
        if (
            self.tls.enabled
            and greeting
            and not (greeting.get("tls_required") or greeting.get("tls_available"))
        ):
            return self.tls.absent(server)
        return self.tls.refusal(error, server)

    def examine_certificate(self) -> None:
        """Blocks to raise `ConfigError` if the servers refuse it. asyncio can lose the alert that says so."""
        refusal = None
        for address in self._hosts:
            host, _, port = address.rpartition(":")
            name = self._passed_on.get("tls_hostname", host.strip("[]"))
            try:
                with socket.create_connection((host.strip("[]"), int(port)), _EXAMINE_TIMEOUT_S) as plain:
                    if not self._passed_on.get("tls_handshake_first"):
                        with plain.makefile("rb") as greeting:
                            greeting.readline(_MOST_BYTES)
                    with self.tls.context().wrap_socket(plain, server_hostname=name) as link:
                        link.recv(1)
            except OSError as error:
                refusal = refusal or self.tls.refusal(error, f"NATS at {address}")
        if refusal:
            raise refusal


def _checked(seed: str, origin: str) -> str:
    if not _SEED.fullmatch(seed):
        raise ConfigError(f"{origin} holds no user's seed. One has 58 characters, and starts with SU.")
    return seed


def _read_credentials(path: str) -> RawCredentials:
    """nats-py reads for ever from a file without a JWT, and takes a Windows line end for part of the seed."""
    try:
        with Path(path).open(errors="replace") as file:
            found = _CREDENTIALS.search(file.read(_MOST_BYTES))
    except OSError:
        raise ConfigError(
            f"option credentials_file: cannot read {path}. Check the path and its permissions."
        ) from None
    if not found:
        raise ConfigError(f"{path} holds no user's JWT and seed. Make it with `nsc generate creds`.")
    return RawCredentials(
        f"BEGIN NATS USER JWT\n{found[1]}\nBEGIN USER NKEY SEED\n{_checked(found[2], path)}\n"
    )
