"""PostgreSQL, from the machine's own installation."""

import secrets
import shutil
import signal
from pathlib import Path

from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, Server, fresh_name


class Postgres(Server):
    """PostgreSQL with fsync on and one superuser, who needs a password."""

    user = "headrace"
    password = ""

    def create_database(self) -> str:
        """Create an empty database and return its URL."""
        name = fresh_name("db")
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database: str) -> str:
        return f"postgresql://{self.user}:{self.password}@{self.address}/{database}"

    def _execute(self, statement: str) -> None:
        import psycopg

        url = self._url("postgres")
        with psycopg.connect(url, autocommit=True, connect_timeout=10) as connection:
            connection.execute("SET statement_timeout = '60s'")
            connection.execute(statement.encode())

    def _launch(self) -> Launch:
        programs = _programs()
        self.password = secrets.token_hex(12)
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            # In the data directory, so that a killed server leaves nothing in /dev/shm.
            "dynamic_shared_memory_type": "mmap",
        }
        return Launch(
            files={"password": self.password},
            setup=[
                str(programs / "initdb"),
                *("--pgdata=data", f"--username={self.user}", "--pwfile=password", "--auth=scram-sha-256"),
                *("--encoding=UTF8", "--locale=C", "--no-sync"),
            ],
            command=[str(programs / "postgres"), "-D", "data", *(f"--{k}={v}" for k, v in settings.items())],
            # SIGTERM would wait for every client to leave.
            shutdown_signal=signal.SIGINT,
            refuses_root=True,
        )

    def _probe(self) -> None:
        self._execute("SELECT 1")


def _programs() -> Path:
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    # Debian keeps the server's programs off the PATH.
    if installed := list(Path("/usr/lib/postgresql").glob("[0-9]*/bin/initdb")):
        return max(installed, key=lambda path: float(path.parts[-3])).parent
    raise ServerUnavailable("`initdb` is not on the PATH: install the PostgreSQL server (Debian: postgresql)")
