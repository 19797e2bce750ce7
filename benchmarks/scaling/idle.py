"""What a hundred ingests at zero pipelines cost their runner, and how soon one wakes. Linux only.

python -m benchmarks.scaling.idle nats|kafka|pulsar
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psycopg

from headrace.testing import servers

INGESTS = 100
SECONDS = 30
WAKES = 8

_BROKERS = {"nats": servers.Nats, "kafka": servers.Kafka, "pulsar": servers.Pulsar}
_CONNECTIONS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"


def main(name: str) -> None:
    with _BROKERS[name]() as broker, servers.Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        url, config, log = postgres.create_database(), Path(folder, "headrace.toml"), Path(folder, "log")
        topics = [broker.create_topic() for _ in range(INGESTS)]
        config.write_text(
            "".join(
                f'[ingests.t{n}]\nsource = "{broker.url(topic)}"\nsink = "{url}?table=t{n}"\n'
                for n, topic in enumerate(topics)
            )
        )
        command = [sys.executable, "-m", "headrace", "run", f"--config={config}", "--pipelines=0..4"]
        with log.open("w") as output, psycopg.connect(url, autocommit=True) as database:

            def number(query: str) -> int:
                return int(database.execute(query).fetchall()[0][0])

            def has_row(table: str) -> bool:
                exists = number(f"SELECT count(*) FROM pg_tables WHERE tablename = '{table}'")
                return bool(exists and number(f"SELECT count(*) FROM {table}"))

            runner = subprocess.Popen(command, stdout=output, stderr=output)
            try:
                _until(lambda: log.read_text().count("holding at 0") >= INGESTS, log)
                print(f"{name}: {_cost(runner.pid)}, {number(_CONNECTIONS)} to PostgreSQL")
                for n in range(WAKES):
                    sent_at = time.monotonic()
                    broker.produce(topics[n], [b'{"id": 1}'])
                    _until(lambda n=n: has_row(f"t{n}"), log)  # type: ignore[misc]
                    print(f"a record was stored after {time.monotonic() - sent_at:.1f} s")
            finally:
                runner.terminate()
                runner.wait()


def _until(condition: Callable[[], bool], log: Path) -> None:
    started = time.monotonic()
    while not condition():
        if time.monotonic() > started + 120:
            raise TimeoutError(log.read_text()[-2000:])
        time.sleep(0.05)


def _cost(pid: int) -> str:
    process = Path(f"/proc/{pid}")

    def processor_s() -> float:
        return sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    before = processor_s()
    time.sleep(SECONDS)
    share = (processor_s() - before) / SECONDS
    memory = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    sockets = sum(str(each.readlink()).startswith("socket:") for each in (process / "fd").iterdir())
    return f"{share:.1%} of a core, {memory / 1e6:.0f} MB, {sockets} sockets"


if __name__ == "__main__":
    main(sys.argv[1])
