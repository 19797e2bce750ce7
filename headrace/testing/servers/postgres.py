"""PostgreSQL. As a local process, it is the machine's own installation."""

import secrets
import shutil
import signal
from pathlib import Path
from urllib.parse import quote, urlencode

from headrace.contracts import Url
from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import BackendName, Product, Server, fresh_name


class Postgres(Server):
    """PostgreSQL with fsync on and one superuser, who needs a password."""

    _product = Product(
        name="postgres",
        scheme="postgresql",
        client="psycopg",
        image="postgres:15.17-bookworm",
        default_port=5432,
    )

    def __init__(self, *, backend: BackendName | None = None) -> None:
        super().__init__(backend=backend)
        given = self._given
        self.user = (given.username or "") if given else "headrace"
        self.password = (given.password or "") if given else secrets.token_hex(12)

    def create_database(self) -> str:
        """Create an empty database and return its URL."""
        name = fresh_name("db")
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def drop_database(self, url: str) -> None:
        """Drop a database that `create_database` made, and end its connections."""
        name = Url.parse(url).path.replace('"', '""')
        self._execute(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')

    def _url(self, database: str) -> str:
        login = quote(self.user, safe="") + (self.password and f":{quote(self.password, safe='')}")
        query = urlencode(self._given.query, quote_via=quote) if self._given else ""
        return f"postgresql://{login and f'{login}@'}{self.address}/{quote(database)}{query and f'?{query}'}"

    def _execute(self, statement: str) -> None:
        import psycopg

        url = self._url((self._given and self._given.path) or "postgres")
        with psycopg.connect(url, autocommit=True, connect_timeout=10) as connection:
            connection.execute("SET statement_timeout = '60s'")
            connection.execute(statement.encode())

    def _launch(self) -> Launch:
        # The image has them on its PATH.
        programs = installed_programs() if self.backend == "process" else Path()
        settings = {
            "listen_addresses": self._listen_host,
            "port": self.port,
            "hba_file": "hba.conf",
            "unix_socket_directories": "",
            "max_connections": 200,
            # In the data directory, so that a killed server leaves nothing in /dev/shm.
            "dynamic_shared_memory_type": "mmap",
        }
        return Launch(
            # initdb's own rules admit only loopback, which is not where a published port's clients come from.
            files={"password": self.password, "hba.conf": "host all all all scram-sha-256\n"},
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


def installed_programs() -> Path:
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    # Debian keeps the server's programs off the PATH.
    if installed := list(Path("/usr/lib/postgresql").glob("[0-9]*/bin/initdb")):
        return max(installed, key=lambda path: float(path.parts[-3])).parent
    raise ServerUnavailable("`initdb` is not on the PATH: install the PostgreSQL server (Debian: postgresql)")
