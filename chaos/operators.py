"""What people do to a running ingest. None of it may lose or repeat a record, or raise an alarm."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from chaos.lakes import S3LakeStore
from chaos.route import Route
from chaos.runners import ROOT, import_path
from chaos.stores import SqlStore
from chaos.waiting import Failed
from headrace_checkpoint.metastore.heartbeats import STALE_AFTER_S

_FIRST_RELEASE = "1416765"
_BACKLOG = 600
# S3 refuses a signature whose time is 15 minutes off.
_SKEWS_S, _SKEWS_ON_S3_S = (-90_000, -600, 600, 90_000), (-600, 600)


def can_skew() -> bool:
    return bool(shutil.which("cc"))


@cache
def has_first_release() -> bool:
    return not subprocess.run(
        ["git", "cat-file", "-e", _FIRST_RELEASE], cwd=ROOT, capture_output=True
    ).returncode


@contextmanager
def skew_clock(route: Route) -> Iterator[None]:
    """A runner whose clock is wrong joins, and stays on when the first one drains."""
    skew_s = route.chance.choice(_SKEWS_ON_S3_S if isinstance(route.store, S3LakeStore) else _SKEWS_S)
    route.log.note(f"its clock is off by {skew_s} s")
    if not (library := route.log.path.with_name("skew.so")).exists():
        source = Path(__file__).with_name("skew.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", library, source, "-ldl"], check=True)
    runners, first = route.runners, route.runners.live[0]
    runners.environment = {"LD_PRELOAD": str(library), "SKEW_S": str(skew_s)}
    try:
        runners.start()
    finally:
        runners.environment = {}
    yield
    if len(runners.live) > 1:
        runners.drain(first)


@contextmanager
def disturb_subscription(route: Route) -> Iterator[None]:
    """While the ingest is stopped and has a backlog."""
    route.runners.drain_all()
    with route.producer.paused():
        route.topic.disturb(route.subscription())
    yield


@contextmanager
def rename(route: Route) -> Iterator[None]:
    """And back, since the run knows it by its name."""
    route.runners.drain_all()
    for old, new in (("events", "renamed"), ("renamed", "events")):
        command = "checkpoint", "rename", route.store.metastore, f"--name={old}", f"--to={new}", "--yes"
        if not route.runners.operate(*command):
            time.sleep(STALE_AFTER_S)  # A runner that was killed counts as running for so long.
            if not route.runners.operate(*command):
                raise Failed("a stopped ingest could not be renamed")
    yield


@contextmanager
def vacuum(route: Route) -> Iterator[None]:
    assert isinstance(route.store, SqlStore)
    route.store.vacuum()
    yield


@contextmanager
def restart_broker(route: Route) -> Iterator[None]:
    route.topic.nodes[0].restart()
    yield


@contextmanager
def upgrade(route: Route) -> Iterator[None]:
    """The first release begins the ingest, is drained or killed, and leaves a backlog."""
    (checkout := route.disk.path / "first-release").mkdir()
    archive = subprocess.check_output(["git", "archive", _FIRST_RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=checkout, check=True)
    runners = route.runners
    runners.environment = {"PYTHONPATH": import_path(checkout)}
    runners.omit("on_loss")
    route.recover()
    route.recover()
    if route.chance.random() < 0.5:
        runners.drain_all()
    else:
        runners.kill_all()
        time.sleep(STALE_AFTER_S + 1)
    if (found := route.format_version()) != 1:
        raise Failed(f"the first release has left a metastore of format {found}")
    with route.producer.paused():
        route.producer.burst(_BACKLOG)
    runners.environment = {}
    runners.omit()
    yield
