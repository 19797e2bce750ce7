"""Kafka with a listener for each way of securing it, beside the open one that the test itself uses."""

import secrets
import time
from dataclasses import replace
from pathlib import Path

from headrace.testing.servers import jvm
from headrace.testing.servers.kafka import Kafka
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, free_port
from tests.support.servers.certificates import Certificates
from tests.support.servers.tokens import jwt

_PROTOCOLS = {"tls": "SSL", "mutual": "SSL", "sasl": "SASL_SSL", "bare": "SASL_PLAINTEXT"}
_MODULES = "org.apache.kafka.common.security"


class SecuredKafka(Kafka):
    """`ports` has tls, mutual (TLS), sasl (every mechanism, over TLS) and bare (SCRAM-SHA-512, no TLS)."""

    username = "reader"

    def __init__(self, certificates: Certificates) -> None:
        super().__init__(backend="process")
        self.password = secrets.token_hex(12)
        self.ports = {listener: free_port() for listener in _PROTOCOLS}
        self._certificates = certificates

    def token(self, lifetime_s: float = 3600) -> str:
        """The broker checks its dates and no signature, and hangs up on a connection that outlives it."""
        return jwt("none", {"sub": self.username, "exp": time.time() + lifetime_s}, lambda _: b"")

    def _launch(self) -> Launch:
        launch, certificates = super()._launch(), self._certificates
        settings = dict(line.split("=", 1) for line in launch.files["kafka.properties"].splitlines())
        listeners = "".join(f",{name.upper()}://{HOST}:{port}" for name, port in self.ports.items())
        protocols = {"plaintext": "PLAINTEXT", "controller": "PLAINTEXT", **_PROTOCOLS}
        scram = f"{_MODULES}.scram.ScramLoginModule required;"
        settings |= {
            "listeners": settings["listeners"] + listeners,
            "advertised.listeners": settings["advertised.listeners"] + listeners,
            "listener.security.protocol.map": ",".join(f"{k.upper()}:{v}" for k, v in protocols.items()),
            "num.network.threads": "1",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.plain.sasl.jaas.config": (
                f'{_MODULES}.plain.PlainLoginModule required user_{self.username}="{self.password}";'
            ),
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.sasl.oauthbearer.sasl.jaas.config": (
                f'{_MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="b";'
            ),
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": "3600000",
            "listener.name.bare.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.bare.scram-sha-512.sasl.jaas.config": scram,
        }
        keystore = Path(certificates.server_key).read_text() + Path(certificates.server_cert).read_text()
        user = f"[name={self.username},password={self.password}]"
        return replace(
            launch,
            files={"kafka.properties": jvm.properties(settings), "server.pem": keystore},
            setup=[*launch.setup, *(f"--add-scram=SCRAM-SHA-{bits}={user}" for bits in (256, 512))],
        )
