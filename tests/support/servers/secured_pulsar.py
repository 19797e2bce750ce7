"""Pulsar that wants a token or a client certificate, and has TLS ports beside the plain ones."""

import base64
import hmac
import secrets
from typing import Any

from headrace.testing.servers.pulsar import Pulsar
from headrace.testing.servers.server import free_port
from tests.support.servers.certificates import Certificates
from tests.support.servers.tokens import jwt

_PROVIDERS = "org.apache.pulsar.broker.authentication.AuthenticationProvider"


class SecuredPulsar(Pulsar):
    """The role `reader` may consume in `public/default`, and do nothing else."""

    def __init__(self, certificates: Certificates) -> None:
        self._secret = secrets.token_bytes(32)
        self.tls_port, self.tls_admin_port = free_port(), free_port()
        super().__init__(
            backend="process",
            settings={
                "brokerServicePortTls": self.tls_port,
                "webServicePortTls": self.tls_admin_port,
                "tlsCertificateFilePath": certificates.server_cert,
                "tlsKeyFilePath": certificates.server_key,
                "tlsTrustCertsFilePath": certificates.ca,
                "authenticationEnabled": "true",
                "authenticationProviders": f"{_PROVIDERS}Token,{_PROVIDERS}Tls",
                "tokenSecretKey": f"data:;base64,{base64.b64encode(self._secret).decode()}",
                "authorizationEnabled": "true",
                "superUserRoles": "admin",
                "brokerClientAuthenticationPlugin": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
                "brokerClientAuthenticationParameters": f"token:{self.token('admin')}",
                "brokerClientTrustCertsFilePath": certificates.ca,
            },
        )

    def token(self, role: str = "reader") -> str:
        return jwt("HS256", {"sub": role}, lambda body: hmac.digest(self._secret, body, "sha256"))

    def _probe(self) -> None:
        super()._probe()
        self._admin("POST", "namespaces/public/default/permissions/reader", ["consume"])

    def _admin_headers(self) -> dict[str, str]:
        return super()._admin_headers() | {"Authorization": f"Bearer {self.token('admin')}"}

    def _login(self) -> dict[str, Any]:
        import pulsar

        return {"authentication": pulsar.AuthenticationToken(self.token("admin"))}
