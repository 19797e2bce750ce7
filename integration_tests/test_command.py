"""What a person sees of `headrace run`."""

import os
import pty
import re
import select
import socket
import subprocess
import sys

import pytest

from integration_tests.harness import ROOT, Feed


@pytest.fixture
def feed(kafka):
    return Feed(kafka)


@pytest.fixture
def deaf_port():
    """A port of our own on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def only_message(run, status):
    assert run.wait() == status, run.output
    [line] = run.output.splitlines()
    assert line.startswith("headrace: ")
    return line


def test_a_wrong_topic_creates_nothing_at_either_end(command, kafka, tmp_path):
    message = only_message(command("run", kafka.url("flihgts"), "sqlite:///flights.db"), 2)
    assert "has no topic 'flihgts'. Check the spelling" in message
    assert "flihgts" not in kafka.topics()
    assert not (tmp_path / "flights.db").exists()


def test_a_wrong_password_database_flag_or_folder(command, feed, postgres, postgres_store):
    url = postgres_store.url
    mistakes = {
        "password authentication failed.*Check the user, password": [
            url.replace(postgres.password, "s3cret")
        ],
        'database ".*x" does not exist': [f"{url}x"],
        "no flag --pipeline. Did you mean '--pipelines'": [url, "--pipeline=2"],
        "too many arguments": [url, url],
        "'two' is not valid; expected a count": [url, "--pipelines=two"],
        "there is no folder.*Create it": ["sqlite:///missing/flights.db"],
    }
    for expected, arguments in mistakes.items():
        message = only_message(command("run", feed.url(), *arguments), 2)
        assert re.search(expected, message)
        assert "s3cret" not in message
        assert postgres.password not in message


def test_an_unreachable_or_mute_end_is_an_error_at_start(command, feed, deaf_port):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        ports = (deaf_port, mute.getsockname()[1])
        brokers = [command("run", f"kafka://127.0.0.1:{port}/t", "sqlite:///t.db") for port in ports]
        databases = [
            command("run", feed.url(), f"postgresql://me:s3cret@127.0.0.1:{port}/d") for port in ports
        ]
        for port, broker, database in zip(ports, brokers, databases, strict=True):
            assert f"cannot reach Kafka at 127.0.0.1:{port}" in only_message(broker, 1)
            assert f"cannot reach PostgreSQL at 127.0.0.1:{port}/d" in only_message(database, 1)
            assert "s3cret" not in database.output


def test_a_transform_beside_the_user_is_found_and_its_traceback_shown(command, feed, tmp_path):
    (tmp_path / "mine.py").write_text("def clean(record):\n    return record['missing']\n")
    feed.send(1)
    run = command("run", feed.url(), "sqlite:///t.db", env={"HEADRACE_TRANSFORM": "mine:clean"})
    assert run.wait() == 1
    assert 'mine.py", line 2, in clean' in run.output
    assert re.search(r"^headrace: .*KeyError", run.output, re.MULTILINE)
    assert run.output.splitlines()[-1].split()[:3] == ["headrace", "dead-letters", "add"]


def test_no_secret_is_on_a_pipelines_command_line_or_in_the_log(command, feed, postgres, postgres_store):
    feed.send(10)
    run = command("run", feed.url(), postgres_store.sink(), "--log-level=debug")
    run.until(lambda: postgres_store.count() == 10)
    shown = subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", *map(str, run.pipelines())], text=True)
    assert "headrace" in shown
    assert postgres.password not in shown + run.drain().output


def test_a_terminal_gets_a_live_line_and_a_summary(feed, tmp_path):
    feed.send(30_000)
    screen, terminal = pty.openpty()
    arguments = ["run", feed.url(), "sqlite:///t.db?table=t", "--transform=integration_tests.faults:slow"]
    env = {**os.environ, "TERM": "xterm", "PYTHONPATH": str(ROOT)}
    run = subprocess.Popen(
        [sys.executable, "-m", "headrace", *arguments], stderr=terminal, cwd=tmp_path, env=env
    )

    def read_until(pattern):
        shown = ""
        while not re.search(pattern, shown):
            assert select.select([screen], [], [], 60)[0], shown
            shown += os.read(screen, 4096).decode()

    try:
        read_until(r"\r\x1b\[Kt: [\d,]+ records, [\d,]+/s, lag [\d,]+, [\d.]+ (s|min \d+ s) left, 1 pipeline")
        run.terminate()
        read_until(r"t: stopped after .*; [\d,]+ records published as [\d,]+ rows, 0 dead letters; lag")
        assert run.wait(60) == 0
    finally:
        run.kill()
        os.close(screen)
        os.close(terminal)


def test_a_log_gets_a_progress_line_now_and_then(command, feed):
    feed.send(10)
    run = command("run", feed.url(), "sqlite:///t.db?table=t")
    run.until(lambda: re.search(r"INFO +t: 10 records, \d+/s, lag 0, 1 pipeline\n", run.output))
    assert "\x1b" not in run.drain().output
