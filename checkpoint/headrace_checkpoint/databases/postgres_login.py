"""What Headrace asks of libpq where the user has not said, and what a failed login means."""

import ipaddress
import os
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn

from headrace_checkpoint.errors import ConfigError, HeadraceError, Unavailable

_LOGIN = "Check the user, password, database and options in the URL, or the PG* variables."
_CLIENT_CERTIFICATE = (
    "Set sslcert and sslkey to a certificate for this user, from an authority that it trusts."
)
# libpq gives no code for a failed login. The first sign that is found decides.
_REMEDIES = {
    "does not match host name": "Connect by a name that is in the certificate, or set sslmode=verify-ca.",
    "certificate verify failed": "Set sslrootcert to a PEM file of the authority that signed it.",
    "root certificate file": "Set sslrootcert to a PEM file of the authority to trust.",
    "does not support SSL": "Turn TLS on there, or set sslmode=disable if the network can be trusted.",
    "private key file": "Check sslkey and sslpassword, and that only its owner can read the key.",
    "unsupported startup parameter": "A pooler takes no options: use schema=, or ALTER ROLE ... SET.",
    **dict.fromkeys(
        ("client certificate", "certificate authentication", "certificate file", "alert unknown ca"),
        _CLIENT_CERTIFICATE,
    ),
    **dict.fromkeys(("alert certificate", "alert bad certificate"), _CLIENT_CERTIFICATE),
    **dict.fromkeys(("authentication failed", "no password supplied", "does not exist"), _LOGIN),
    # Late, because libpq tries again without TLS after any refusal.
    "no encryption": "If it takes only TLS, set sslmode=verify-full; otherwise check its pg_hba.conf.",
    **dict.fromkeys(("pg_hba.conf", "invalid ", "no such database", "no such user", "weak sslmode"), _LOGIN),
    **dict.fromkeys(("permission denied for", "not permitted to log in", "definition of service"), _LOGIN),
}


def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """libpq by itself verifies nothing, and of several hosts takes the first even if it is a standby."""

    def setting(key: str, variable: str = "") -> str:
        return str(given.get(key) or os.environ.get(variable or f"PG{key.upper()}", ""))

    if setting("service"):
        return _for_service(setting("service"), setting("host"), setting("sslmode"))
    chosen = {}
    hosts, addresses = setting("host").split(","), setting("hostaddr").split(",")
    if max(len(hosts), len(addresses)) > 1 and not setting("target_session_attrs", "PGTARGETSESSIONATTRS"):
        chosen["target_session_attrs"] = "read-write"
    authority = setting("sslrootcert")
    if not setting("sslmode") and (authority or not all(map(_is_local, hosts + addresses))):
        chosen["sslmode"] = "verify-full"
    is_verified = (chosen.get("sslmode") or setting("sslmode")) == "verify-full"
    if is_verified and not authority and not _has_own_authority():
        # The OpenSSL in psycopg's wheel looks for the system's authorities where it was built.
        chosen["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    return chosen


def login_failure(message: str, label: str, *, is_mistake: bool) -> HeadraceError:
    """`message` has a line for each host and attempt. One that refused us counts before one that is down."""
    causes = [line.rpartition("failed: ")[2].removeprefix("FATAL:").strip() for line in message.split("\n")]
    for sign, remedy in _REMEDIES.items():
        if cause := next((cause for cause in causes if sign in cause), None):
            return ConfigError(f"cannot log in to {label}: {cause}. {remedy}")
    if is_mistake:
        return ConfigError(f"cannot log in to {label}: {causes[0]}. {_LOGIN}")
    return Unavailable(f"cannot reach {label}: {causes[0]}. Check the address, and that it is running.")


def _for_service(service: str, host: str, sslmode: str) -> dict[str, Any]:
    """Ours would override what its file says, so only keep a password from going out in the clear."""
    # libpq shows what the file says only on a connection. This one is never polled, so it sends nothing.
    connection = PGconn.connect_start(make_conninfo(service=service).encode())
    said = {option.keyword: (option.val or b"").decode() for option in connection.info}
    connection.finish()
    hosts = f"{host or said.get(b'host', '')},{said.get(b'hostaddr', '')}".split(",")
    is_exposed = not sslmode and said.get(b"sslmode") == "prefer" and not all(map(_is_local, hosts))
    return {"sslmode": "require"} if is_exposed else {}


def _has_own_authority() -> bool:
    try:
        return (Path.home() / ".postgresql/root.crt").exists()
    except (OSError, RuntimeError):  # A container's user may have no home.
        return False


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("", "localhost") or host.startswith(("/", "@"))
