"""NATS behind TLS, with one of its ways to log in. They exclude each other, so each takes a server."""

import base64
import json
import secrets
import ssl
from dataclasses import replace
from typing import Any, Literal

from headrace.testing.servers.nats import Nats
from headrace.testing.servers.process import Launch
from tests.support.servers.certificates import Certificates
from tests.support.servers.tokens import jwt

_NO_LIMITS = {"subs": -1, "data": -1, "payload": -1}


class Nkey:
    def __init__(self, kind: Literal["operator", "account", "user"] = "user") -> None:
        import nkeys

        seed = nkeys.encode_seed(secrets.token_bytes(32), getattr(nkeys, f"PREFIX_BYTE_{kind.upper()}"))
        self._kind = kind
        self._pair = nkeys.from_seed(seed)
        self.seed: str = seed.decode()
        self.public: str = self._pair.public_key.decode()

    def vouch_for(self, other: "Nkey", **claims: object) -> str:
        about = {"type": other._kind, "version": 2, **claims}
        return jwt("ed25519-nkey", {"iss": self.public, "sub": other.public, "nats": about}, self._pair.sign)

    def sign(self, nonce: str) -> bytes:
        return base64.b64encode(self._pair.sign(nonce.encode()))


class SecuredNats(Nats):
    """By `users` it takes the user and password, or the NKey. `tls` adds to the server's TLS settings."""

    username = "reader"

    def __init__(
        self, certificates: Certificates, by: Literal["users", "token", "operator", "tls"], **tls: bool
    ) -> None:
        super().__init__(backend="process")
        self.password, self.token, self.nkey = secrets.token_hex(12), secrets.token_hex(12), Nkey()
        self._certificates, self._by, self._tls = certificates, by, tls
        self._account = Nkey("account")

    def credentials(self, *, forged: bool = False) -> str:
        """The text of a credentials file, as `nsc` writes it."""
        token = (Nkey("account") if forged else self._account).vouch_for(self.nkey, **_NO_LIMITS)
        return (
            f"-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{self.nkey.seed}\n------END USER NKEY SEED------\n"
        )

    def _launch(self) -> Launch:
        launch, certificates = super()._launch(), self._certificates
        files = {"cert_file": certificates.server_cert, "key_file": certificates.server_key}
        config = {"tls": {**files, "ca_file": certificates.ca, "timeout": 30, **self._tls}, **self._access()}
        return replace(
            launch,
            files={"nats.conf": json.dumps(config, indent=1)},
            command=[*launch.command, "--config", "nats.conf"],
        )

    def _access(self) -> dict[str, Any]:
        if self._by == "users":
            users = [{"user": self.username, "password": self.password}, {"nkey": self.nkey.public}]
            rights = {"publish": ["$JS.API.>", "$JS.ACK.>"], "subscribe": ["_INBOX_narrow.>"]}
            narrow = {"user": "narrow", "password": self.password, "permissions": rights}
            return {"authorization": {"users": [*users, narrow]}}
        if self._by == "token":
            return {"authorization": {"token": self.token}}
        if self._by == "tls":
            return {}
        operator, system = Nkey("operator"), Nkey("account")
        limits = {**_NO_LIMITS, "conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
        return {
            "operator": operator.vouch_for(operator),
            "system_account": system.public,
            "resolver": "MEMORY",
            "resolver_preload": {
                system.public: operator.vouch_for(system),
                self._account.public: operator.vouch_for(self._account, limits=limits),
            },
        }

    def _login(self) -> dict[str, Any]:
        context = ssl.create_default_context(cafile=self._certificates.ca)
        context.load_cert_chain(self._certificates.client_cert, self._certificates.client_key)
        ways: dict[str, dict[str, Any]] = {
            "users": {"user": self.username, "password": self.password},
            "token": {"token": self.token},
            "operator": {
                "user_jwt_cb": lambda: self._account.vouch_for(self.nkey, **_NO_LIMITS).encode(),
                "signature_cb": self.nkey.sign,
            },
            "tls": {},
        }
        return {"tls": context, "tls_handshake_first": "handshake_first" in self._tls, **ways[self._by]}
