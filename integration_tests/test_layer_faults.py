"""Each database layer under `headrace run`, killed and frozen inside its transaction, on a real broker."""

import os
import signal
import subprocess
import sys

import pytest

from integration_tests.harness import ROOT, Feed, create_table

LONG = pytest.mark.long
LAYERS = [
    ("async_session", "postgresql+asyncpg"),
    pytest.param("async_session", "postgresql+psycopg", marks=LONG),
    pytest.param("sync_session", "postgresql+psycopg", marks=LONG),
    pytest.param("django_orm", "postgresql", marks=LONG),
    pytest.param("async_session", "sqlite+aiosqlite", marks=LONG),
    pytest.param("sync_session", "sqlite+pysqlite", marks=LONG),
    pytest.param("django_orm", "sqlite", marks=LONG),
]


def for_django(store):
    return {"DATABASE": store.url, "DJANGO_SETTINGS_MODULE": "integration_tests.django_project.settings"}


@pytest.mark.parametrize(("handler", "driver"), LAYERS)
def test_every_row_is_there_once_after_a_kill_and_a_freeze(handler, driver, nats, command, tmp_path, request):
    store = request.getfixturevalue("sqlite_store" if driver.startswith("sqlite") else "postgres_store")
    create_table(store)
    feed = Feed(nats)
    metastore = "django://default" if handler == "django_orm" else store.url.replace(store.dialect, driver, 1)

    def start():
        arguments = [feed.url(ack_wait="2s"), f"integration_tests.consumers:{handler}", "--name=events"]
        flags = [f"--metastore={metastore}", "--executor=tasks", "--max-batch-records=100"]
        return command("run", *arguments, *flags, env=for_django(store))

    def strike(runner, name):
        feed.send(300)
        runner.until(lambda: store.count() >= len(feed.sent))
        (tmp_path / "asked").write_text(name)
        (tmp_path / "asked").rename(tmp_path / "in-transaction")
        feed.send(300)

    strike(killed := start(), "SIGKILL")
    assert killed.wait() == -signal.SIGKILL
    strike(frozen := start(), "SIGSTOP")
    _, status = os.waitpid(frozen.pid, os.WUNTRACED)
    assert os.WIFSTOPPED(status), frozen.output
    other = start()
    if store.dialect == "postgresql":  # On SQLite the frozen one has the only write lock.
        other.until(lambda: store.count() >= len(feed.sent))
    frozen.signal_all(signal.SIGCONT)
    feed.send(300)
    frozen.until(lambda: store.count() >= len(feed.sent))
    frozen.drain()
    if other.process.poll() is None:
        other.until_logged("to a handler")
        other.drain()
    feed.audit(store).check()


def test_djangos_orm_shares_the_transaction(store):
    create_table(store)
    program = [sys.executable, "-m", "integration_tests.django_project.checks"]
    done = subprocess.run(
        program, cwd=ROOT, env=os.environ | for_django(store), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
