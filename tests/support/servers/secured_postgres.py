"""PostgreSQL with TLS and a socket directory, and PgBouncer to put before it."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.postgres import Postgres
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, Server
from tests.support.servers.certificates import Certificates


class SecuredPostgres(Postgres):
    """Over TCP it takes only TLS. The role named in the client certificate logs in by that alone."""

    def __init__(self, certificates: Certificates) -> None:
        super().__init__(backend="process")
        self._certificates = certificates
        self._sockets = tempfile.TemporaryDirectory(prefix="headrace-sockets-")
        self.socket_directory = self._sockets.name
        Path(self.socket_directory).chmod(0o1777)  # The server may run as another user.

    def _launch(self) -> Launch:
        launch, certificates = super()._launch(), self._certificates
        rules = (
            "local all all scram-sha-256",
            f"hostssl all {certificates.client_name} {HOST}/32 cert",
            f"hostssl all all {HOST}/32 scram-sha-256",
        )
        pems = {"cert": certificates.server_cert, "key": certificates.server_key, "ca": certificates.ca}
        return replace(
            launch,
            files={
                **launch.files,
                **{f"{name}.pem": Path(path).read_text() for name, path in pems.items()},
                "hba.conf": "\n".join(rules),
            },
            command=[
                # It refuses a key that others may read.
                *("sh", "-c", 'chmod 600 key.pem && exec "$@"', "sh"),
                *launch.command,
                *("--ssl=on", f"--unix_socket_directories={self.socket_directory}"),
                *(f"--ssl_{name}_file=../{name}.pem" for name in pems),
            ],
        )


class PgBouncer(Server):
    """Transaction mode and no TLS, with fewer server connections than a runner has, so they are shared."""

    def __init__(self, postgres: Postgres, passwords: Mapping[str, str]) -> None:
        super().__init__()
        self._postgres = postgres
        self._passwords = {postgres.user: postgres.password, **passwords}

    def _launch(self) -> Launch:
        program = shutil.which("pgbouncer", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
        if program is None:
            raise ServerUnavailable("`pgbouncer` is not on the PATH: install it (Debian: pgbouncer)")
        settings = (
            "[databases]",
            f"* = host={HOST} port={self._postgres.port}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            "auth_file = users.txt",
            "server_tls_sslmode = prefer",
            "pool_mode = transaction",
            "default_pool_size = 2",
            # Whatever a client leaves in a session is gone by its next transaction.
            "server_reset_query_always = 1",
        )
        users = "".join(f'"{user}" "{password}"\n' for user, password in self._passwords.items())
        return Launch(
            files={"pgbouncer.ini": "\n".join(settings), "users.txt": users},
            command=[program, "pgbouncer.ini"],
            refuses_root=True,
        )

    def _probe(self) -> None:
        import psycopg

        postgres = self._postgres
        url = f"postgresql://{postgres.user}:{postgres.password}@{self.address}/postgres"
        with psycopg.connect(url, connect_timeout=10) as connection:
            connection.execute("SELECT 1")
