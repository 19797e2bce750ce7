"""TLS towards a broker: the same options, checks and words for every connector."""

import ipaddress
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from headrace_checkpoint import ConfigError

from .options import Option, choice, file, flag, text

if TYPE_CHECKING:  # Elsewhere it is imported on first use, so that `headrace --help` does not wait for it.
    import ssl

_EXAMINE_TIMEOUT_S = 1.5
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host name and for an address.
_OUT_OF_DATE = (9, 10)
_ALERTS_ABOUT_US = ("CERTIFICATE", "UNKNOWN_CA", "HANDSHAKE_FAILURE", "ACCESS_DENIED", "DECRYPT_ERROR")
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


def is_loopback(host: str) -> bool:
    """Whether what is sent to this host, or host:port, stays on this machine. It looks up no name."""
    bare = host[1:].partition("]")[0] if host.startswith("[") else host
    if bare.count(":") == 1:
        bare = bare.partition(":")[0]
    try:
        address = ipaddress.ip_address(bare)
    except ValueError:
        return bare.lower().removesuffix(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Tls:
    """Declare `Tls.options` among a source's own, and make one of these from its settings."""

    options: ClassVar[tuple[Option, ...]] = (
        Option("tls", "Connect with TLS. Any other tls_ option turns it on too.", flag),
        Option("tls_ca", "A PEM file of the authorities to trust, in place of the system's.", file),
        Option("tls_cert", "A PEM file with the client's certificate, for mutual TLS.", file),
        Option("tls_key", "A PEM file with that certificate's key, unless tls_cert holds it too.", file),
        Option("tls_key_password", "The password of an encrypted key.", text, secret=True),
        Option(
            "tls_verify",
            "What to verify: full (the default), ca to accept any host name, or none.",
            choice("full", "ca", "none"),
        ),
        Option("allow_cleartext", "Send passwords and tokens to other hosts without TLS.", flag, False),
    )

    def __init__(self, settings: Mapping[str, Any]) -> None:
        given = [o.name for o in self.options if o.name.startswith("tls_") and settings[o.name]]
        if given and settings["tls"] is False:
            raise ConfigError(f"{given[0]} is set, but tls is false. Remove one of the two.")
        if not settings["tls_cert"] and (settings["tls_key"] or settings["tls_key_password"]):
            raise ConfigError("a client's key needs its certificate: set tls_cert")
        self.enabled = bool(settings["tls"] or given)
        self.ca: str | None = settings["tls_ca"]
        self.cert: str | None = settings["tls_cert"]
        self.key: str | None = settings["tls_key"] or self.cert
        self.verify: str = settings["tls_verify"] or "full"
        self._key_password: str = settings["tls_key_password"] or ""
        self._allows_cleartext: bool = settings["allow_cleartext"]

    def require_protected(self, address: str, secret: str, *, encrypted: bool | None = None) -> None:
        """Raise `ConfigError` if `secret`, a word such as "password", would cross the network in the clear.

        `encrypted` is for a connection that these options do not govern, such as one to an HTTP URL.
        """
        is_encrypted = self.enabled if encrypted is None else encrypted
        if not (is_encrypted or self._allows_cleartext or is_loopback(address)):
            how = "Set tls=true" if encrypted is None else "Use https://"
            raise ConfigError(
                f"the {secret} would go to {address} unencrypted, so it was not sent. {how}, or "
                "allow_cleartext=true if that network can be trusted."
            )

    def context(self) -> "ssl.SSLContext":
        """Blocks to read the files. Make one for each client, so that renewed ones are picked up."""
        import ssl

        for name, path in (("tls_ca", self.ca), ("tls_cert", self.cert), ("tls_key", self.key)):
            if path and not (Path(path).is_file() and os.access(path, os.R_OK)):
                raise ConfigError(f"option {name}: cannot read {path}. Check the path and its permissions.")
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError:
            raise ConfigError(f"option tls_ca: {self.ca} holds no certificate. Give a PEM file.") from None
        context.check_hostname = self.verify == "full"
        context.verify_mode = ssl.CERT_NONE if self.verify == "none" else ssl.CERT_REQUIRED
        if self.cert:
            try:
                # Without a password, OpenSSL would ask the terminal for one.
                context.load_cert_chain(self.cert, self.key, self._key_password)
            except OSError:
                raise ConfigError(
                    f"cannot use the certificate in {self.cert} with the key in {self.key}. Check that both "
                    "are PEM and belong together, and tls_key_password if the key is encrypted."
                ) from None
        return context

    def refusal(self, error: BaseException | None, server: str) -> ConfigError | None:
        """What to raise if `error` proves that TLS is set up wrongly. `server` is as "Kafka at host:9093"."""
        import ssl

        if isinstance(error, ssl.SSLCertVerificationError):
            if error.verify_code in _NAME_MISMATCHES:
                remedy = "Connect by a name that is in the certificate, or have it issued for this one."
            elif error.verify_code in _OUT_OF_DATE:
                remedy = "Have it renewed, or check this machine's clock."
            else:
                remedy = "Set tls_ca to a PEM file of the authority that signed it."
            cause = error.verify_message.rstrip(".")
            return ConfigError(f"the certificate of {server} cannot be trusted: {cause}. {remedy}")
        reason = (getattr(error, "reason", None) or "") if isinstance(error, ssl.SSLError) else ""
        # Pulsar has only "internal error" for a certificate that it does not trust.
        signs = (*_ALERTS_ABOUT_US, "INTERNAL_ERROR") if self.cert else _ALERTS_ABOUT_US
        if "ALERT" in reason and any(sign in reason for sign in signs):
            return self.client_rejected_error(server, reason.partition("ALERT_")[2].replace("_", " ").lower())
        if "PROTOCOL" in reason and ("VERSION" in reason or "UNSUPPORTED" in reason):
            return ConfigError(f"{server} offers no TLS version from 1.2 on. Enable one there.")
        return self.absent(server) if reason in _NOT_TLS else None

    def client_rejected_error(self, server: str, cause: str) -> ConfigError:
        if self.cert:
            return ConfigError(
                f"{server} refused the client certificate ({cause}). Set tls_cert and tls_key to one that "
                "is in date, from an authority that it trusts."
            )
        return ConfigError(f"{server} wants a client certificate ({cause}). Set tls_cert and tls_key.")

    def absent(self, server: str) -> ConfigError:
        return ConfigError(f"{server} does not speak TLS. Use its TLS port, or remove the tls options.")

    def examine(self, server: str, address: str, hello: bytes, *, login: bytes | None = None) -> bytes:
        """Find out why a client lost its connection to `address`. Blocks for a few seconds at most.

        Raises `ConfigError` only on proof that TLS is the cause, since a broker that restarts hangs up too.
        Otherwise returns the start of the answer to `login` or else `hello`, or nothing. `hello` is
        something that the broker answers, and holds no secret, for it may be sent without TLS.
        """
        import ssl

        try:
            answer = _exchange(address, self.context() if self.enabled else None, login or hello)
            if _is_answer(answer):
                return answer
        except (TimeoutError, ConnectionRefusedError, socket.gaierror):
            return b""
        except OSError as error:
            if refusal := self.refusal(error, server):
                raise refusal from None
        # It hung up. Would it have answered the other way?
        with suppress(OSError):
            if not self.enabled:
                # This context trusts nobody, so a server that shows a certificate fails it.
                with suppress(ssl.SSLCertVerificationError):
                    _exchange(address, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), b"")
                raise ConfigError(f"{server} speaks only TLS. Set tls=true, and tls_ca if it needs one.")
            if _is_answer(_exchange(address, None, hello)):
                raise self.absent(server)
        return b""


def _is_answer(data: bytes) -> bool:
    return bool(data) and not data.startswith(b"\x15\x03")  # That is a TLS alert.


def _exchange(address: str, context: "ssl.SSLContext | None", message: bytes) -> bytes:
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    with (
        socket.create_connection((host, int(port)), _EXAMINE_TIMEOUT_S) as plain,
        context.wrap_socket(plain, server_hostname=host) if context else plain as link,
    ):
        with suppress(OSError):  # If it has hung up, the alert that says why can still be read.
            link.sendall(message)
        answer = b""
        with suppress(ConnectionResetError):
            # Every broker's frame starts with its size, which may come by itself.
            while len(answer) <= 4 and (more := link.recv(4096)):
                answer += more
        return answer
