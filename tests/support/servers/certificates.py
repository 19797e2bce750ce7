"""Certificates that last for one run of the tests."""

from pathlib import Path
from typing import TYPE_CHECKING

from headrace.testing.servers.server import HOST

if TYPE_CHECKING:
    import trustme


class Certificates:
    """PEM files in `folder`, each attribute the path of one. A stranger's are from another authority.

    The server's certificate is for 127.0.0.1 alone, so `localhost` is a wrong name for the same server.
    """

    client_name = "reader"

    def __init__(self, folder: Path) -> None:
        import trustme

        self._folder = folder
        ours, theirs = trustme.CA(), trustme.CA(organization_name="strangers")
        self.ca = self._write("ca.pem", ours.cert_pem.bytes())
        self.stranger_ca = self._write("stranger-ca.pem", theirs.cert_pem.bytes())
        self.server_cert, self.server_key = self._issue("server", ours, HOST)
        self.client_cert, self.client_key = self._issue("client", ours, self.client_name)
        self.stranger_cert, self.stranger_key = self._issue("stranger", theirs, self.client_name)

    def _issue(self, name: str, authority: "trustme.CA", subject: str) -> tuple[str, str]:
        from cryptography.hazmat.primitives import serialization as forms

        issued = authority.issue_cert(subject, common_name=subject)
        # Java reads only PKCS #8.
        key = forms.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
            forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
        )
        return self._write(f"{name}.pem", issued.cert_chain_pems[0].bytes()), self._write(f"{name}.key", key)

    def _write(self, name: str, content: bytes) -> str:
        path = self._folder / name
        path.touch(0o600)
        path.write_bytes(content)
        return str(path)
