"""MySQL, from conda-forge, with one user who has no password."""

import subprocess
from pathlib import Path

from headrace.testing.servers.cache import cached, require, run_fetcher
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import HOST, Server

VERSION = "9.6.0"


class MySql(Server):
    def sql(self, statements: str) -> str:
        command = [
            _program("mysql"),
            "--no-defaults",
            "--protocol=tcp",
            f"--host={HOST}",
            f"--port={self.port}",
        ]
        options = ["--user=root", "--default-character-set=utf8mb4", "--batch", "--skip-column-names"]
        done = subprocess.run(
            [*command, *options], input=statements, capture_output=True, text=True, timeout=60
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout

    def _launch(self) -> Launch:
        # It reads a relative path from its own installation, so a shell gives it the working directory.
        server = [
            "sh",
            "-c",
            'exec "$0" --no-defaults --user="$(id -un)" --datadir="$PWD/data" "$@"',
            _program("mysqld"),
        ]
        network = [f"--bind-address={HOST}", f"--port={self.port}", "--mysqlx=OFF", "--socket=mysql.sock"]
        return Launch(setup=[*server, "--initialize-insecure"], command=[*server, *network])

    def _probe(self) -> None:
        self.sql("SELECT 1")


def _program(name: str) -> str:
    return str(cached(f"mysql-{VERSION}", _fetch) / "env" / "bin" / name)


def _fetch(directory: Path) -> None:
    micromamba = require("micromamba", install="micromamba, which fetches MySQL from conda-forge")
    channel = ["--override-channels", "--channel", "conda-forge"]
    packages = [f"mysql-server={VERSION}", f"mysql-client={VERSION}"]
    run_fetcher(
        [micromamba, "create", "--yes", "--prefix", directory / "env", *channel, *packages], cwd=directory
    )
