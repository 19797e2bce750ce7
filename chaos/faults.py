"""The faults. Each strikes on entering, or raises `Missed`, and heals on leaving."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from chaos import operators, outages
from chaos.brokers import Cluster
from chaos.brokers.base import MOST_PARTITIONS
from chaos.forms import FORMS
from chaos.lakes import S3LakeStore
from chaos.route import Route
from chaos.runners import handles, pipelines, send
from chaos.stores import ParquetStore, PostgresStore, SqliteStore, SqlStore
from chaos.waiting import Failed, Missed, until
from headrace.testing.servers import Server
from tests.support.proxy import Proxy

_SIGN_TIMEOUT_S, _ELECTION_TIMEOUT_S = 30, 90
_SYNC_TIMEOUT_S = 180
# Only a publish sends this.
_PUBLISH = "UPDATE headrace_positions"

ALL = "all"
Strike = Callable[[Route], AbstractContextManager[None]]


@dataclass(frozen=True)
class Fault:
    """Faults that strike together have different targets. One with the target `ALL` strikes by itself."""

    name: str
    target: str
    weight: int
    strike: Strike
    applies: Callable[[Route], bool] = lambda route: True
    healing: Literal["none", "soon", "after recovery"] = "soon"


def _await_log(route: Route, pattern: str, mark: int) -> None:
    until(lambda: route.log.find(pattern, mark), _SIGN_TIMEOUT_S, Missed())


@contextmanager
def _resize(route: Route) -> Iterator[None]:
    """The load falls until the scaler acts on it, and then comes back."""
    mark = route.log.mark()
    route.set_load(high=False)
    try:
        _await_log(route, "growing from|shrinking from", mark)
        yield
    finally:
        route.set_load(high=True)


@contextmanager
def _add_partition(route: Route) -> Iterator[None]:
    if route.topic.partitions == MOST_PARTITIONS:
        raise Missed
    route.topic.add_partition()
    yield


@contextmanager
def _second_runner(route: Route) -> Iterator[None]:
    """It joins, and then the first one drains."""
    first = route.runners.live[0]
    route.runners.start()
    yield
    if len(route.runners.live) > 1:
        route.runners.drain(first)


@contextmanager
def _rollover(route: Route) -> Iterator[None]:
    mark = route.log.mark()
    # No lifetime is used twice: earlier settings may be running still, and would then log no start.
    route.runners.reload(pipeline_lifetime=f"5.{mark:012}s")
    try:
        _await_log(route, "reached pipeline_lifetime", mark)
        yield
    finally:
        route.runners.reload(pipeline_lifetime=f"{86_400 + mark}s")


@contextmanager
def _after_commit(route: Route, *, cut: bool) -> Iterator[None]:
    proxy = _database(route).proxy
    try:
        if not (proxy.cut_after_commit if cut else proxy.stall_after_commit)(_PUBLISH).wait(_SIGN_TIMEOUT_S):
            raise Missed
        yield
    finally:
        proxy.resume()


@contextmanager
def _lose_answer(route: Route) -> Iterator[None]:
    """To a request that adds an entry to the table's log, or to any that writes."""
    proxy = _s3(route).proxy
    request = route.chance.choice([r"PUT \S*(_delta_log|metadata\.json)", "PUT "])
    try:
        if not proxy.lose_answer(request).wait(_SIGN_TIMEOUT_S):
            raise Missed
        yield
    finally:
        proxy.resume()


@contextmanager
def _full_disk(route: Route) -> Iterator[None]:
    mark = route.log.mark()
    with route.disk.full():
        _await_log(route, "No space left|disk is full", mark)
        yield


def _a_pipeline(route: Route) -> list[int]:
    found = [pid for runner in route.runners.live for pid in pipelines(runner)]
    return route.chance.sample(found, min(len(found), 1))


def _a_supervisor(route: Route) -> list[int]:
    return [route.chance.choice(route.runners.live).pid]


def _a_runner(route: Route) -> list[int]:
    runner = route.chance.choice(route.runners.live)
    return [runner.pid, *pipelines(runner)]


def _signal(victims: Callable[[Route], list[int]], number: signal.Signals) -> Strike:
    @contextmanager
    def strike(route: Route) -> Iterator[None]:
        with handles(victims(route)) as opened:
            if not send(opened, number):
                raise Missed
            try:
                yield
            finally:
                send(opened, signal.SIGCONT)

    return strike


@contextmanager
def _kill_supervisor(route: Route) -> Iterator[None]:
    """If it was the only one, recovery begins by starting another."""
    route.runners.kill(route.chance.choice(route.runners.live))
    yield


def _broker_proxies(route: Route) -> Sequence[Proxy]:
    return route.topic.proxies


def _database_proxies(route: Route) -> Sequence[Proxy]:
    return [_database(route).proxy]


def _break(proxies: Callable[[Route], Sequence[Proxy]], how: Callable[[Proxy], int]) -> Strike:
    @contextmanager
    def strike(route: Route) -> Iterator[None]:
        try:
            if not sum(map(how, proxies(route))):
                raise Missed
            yield
        finally:
            for proxy in proxies(route):
                proxy.resume()

    return strike


@contextmanager
def _down(server: Server, *, kill: bool) -> Iterator[None]:
    (server.kill if kill else server.pause)()
    try:
        yield
    finally:
        (server.start if kill else server.resume)()


def _broker_down(route: Route, *, kill: bool) -> AbstractContextManager[None]:
    return _down(route.topic.nodes[0], kill=kill)


def _database_down(route: Route, *, kill: bool) -> AbstractContextManager[None]:
    return _down(_database(route).server, kill=kill)


@contextmanager
def _depose(route: Route, *, kill: bool) -> Iterator[None]:
    cluster = route.topic
    assert isinstance(cluster, Cluster)
    # Or the cluster could be without two nodes, which it does not promise to survive.
    until(cluster.is_in_sync, _SYNC_TIMEOUT_S, Failed("the broker's replicas did not catch up"))
    leaders = until(lambda: cluster.leaders(cluster.nodes[0]), _SIGN_TIMEOUT_S, Missed())
    leader = leaders[part := route.chance.choice(sorted(leaders))]
    witness = next(node for node in cluster.nodes if node is not leader)
    with _down(leader, kill=kill):
        until(lambda: cluster.leaders(witness).get(part, leader) is not leader, _ELECTION_TIMEOUT_S, Missed())
        yield


def _database(route: Route) -> PostgresStore:
    assert isinstance(route.store, PostgresStore)
    return route.store


def _s3(route: Route) -> S3LakeStore:
    assert isinstance(route.store, S3LakeStore)
    return route.store


def _s3_proxies(route: Route) -> Sequence[Proxy]:
    return [_s3(route).proxy]


def _is_on_s3(route: Route) -> bool:
    return isinstance(route.store, S3LakeStore)


def _has_server(route: Route) -> bool:
    return isinstance(route.store, PostgresStore)


def _is_cluster(route: Route) -> bool:
    return isinstance(route.topic, Cluster)


def _is_single(route: Route) -> bool:
    return not _is_cluster(route)


def _has_own_connections(route: Route) -> bool:
    """Those of an ORM wait for as long as its engine says."""
    return _has_server(route) and not route.form.has_orm


def _can_lose_records(route: Route) -> bool:
    """A keyed table's audit could not say which row each key should have."""
    return not (route.form.is_keyed or route.form.emits)


def _can_lose_commits(route: Route) -> bool:
    """An outbox emits again what it reads again."""
    return not route.form.emits


def _can_upgrade(route: Route) -> bool:
    had_it = isinstance(route.store, SqlStore | ParquetStore) and route.form is FORMS[""]
    return had_it and operators.has_first_release()


_forget = partial(Proxy.stall, new=False)
_freeze_pipeline = _signal(_a_pipeline, signal.SIGSTOP)
_stall_commit = partial(_after_commit, cut=False)

# It opens a run, since nothing leads back to the first release.
UPGRADE = Fault("upgrade with a backlog", ALL, 0, operators.upgrade, _can_upgrade, healing="none")

# In the order that they strike within a round: first those that need the rest to work. Slow ones weigh less.
FAULTS = (
    Fault("retention of what was read", ALL, 1, outages.expire_read, healing="none"),
    Fault("retention overtakes the reader", ALL, 1, outages.overtake, _can_lose_records, "after recovery"),
    Fault(
        "lose the unsynced tail",
        ALL,
        1,
        outages.lose_tail,
        lambda route: route.topic.can_lose_tail and _can_lose_records(route),
        healing="after recovery",
    ),
    Fault(
        "synchronous failover", ALL, 1, partial(outages.fail_over, is_synchronous=True), _has_server, "none"
    ),
    Fault(
        "asynchronous failover",
        ALL,
        1,
        partial(outages.fail_over, is_synchronous=False),
        lambda route: _has_server(route) and _can_lose_commits(route),
        healing="none",
    ),
    Fault(
        "restore a backup",
        ALL,
        1,
        outages.restore_backup,
        lambda route: isinstance(route.store, SqliteStore) and _can_lose_commits(route),
        healing="none",
    ),
    Fault("move or delete the subscription", ALL, 1, operators.disturb_subscription, healing="none"),
    Fault("rename the ingest", ALL, 1, operators.rename, healing="none"),
    Fault(
        "vacuum", ALL, 1, operators.vacuum, lambda route: isinstance(route.store, SqlStore), healing="none"
    ),
    Fault("restart the broker", ALL, 1, operators.restart_broker, _is_single, healing="none"),
    Fault("resize", "load", 2, _resize, healing="none"),
    Fault(
        "add a partition",
        "topic",
        2,
        _add_partition,
        lambda route: route.topic.is_ordered and not route.form.is_keyed,
        healing="none",
    ),
    Fault("second runner", "peer", 4, _second_runner),
    Fault("skewed clock", "peer", 2, operators.skew_clock, lambda route: operators.can_skew()),
    Fault("rollover", "supervisor", 1, _rollover),
    Fault(
        "cut after COMMIT", "database link", 8, partial(_after_commit, cut=True), _has_server, healing="none"
    ),
    Fault("stall after COMMIT", "database link", 4, _stall_commit, _has_server),
    Fault(
        "stall after COMMIT for good",
        "database link",
        1,
        _stall_commit,
        _has_own_connections,
        healing="after recovery",
    ),
    Fault("lose an answer of S3", "S3 link", 8, _lose_answer, _is_on_s3, healing="none"),
    Fault("full disk", "disk", 3, _full_disk, lambda route: route.disk.can_fill),
    Fault("kill a pipeline", "pipeline", 10, _signal(_a_pipeline, signal.SIGKILL), healing="none"),
    Fault("freeze a pipeline", "pipeline", 8, _freeze_pipeline),
    Fault("freeze a pipeline for good", "pipeline", 1, _freeze_pipeline, healing="after recovery"),
    Fault("kill a supervisor", "supervisor", 3, _kill_supervisor, healing="none"),
    Fault("freeze a supervisor", "supervisor", 5, _signal(_a_supervisor, signal.SIGSTOP)),
    Fault("freeze a whole runner", "supervisor", 5, _signal(_a_runner, signal.SIGSTOP)),
    Fault("cut the broker link", "broker link", 8, _break(_broker_proxies, Proxy.cut), healing="none"),
    Fault("stall the broker link", "broker link", 6, _break(_broker_proxies, Proxy.stall)),
    Fault(
        "stall the broker link for good",
        "broker link",
        1,
        _break(_broker_proxies, _forget),
        healing="after recovery",
    ),
    Fault(
        "cut the database link",
        "database link",
        6,
        _break(_database_proxies, Proxy.cut),
        _has_server,
        healing="none",
    ),
    Fault("stall the database link", "database link", 4, _break(_database_proxies, Proxy.stall), _has_server),
    Fault(
        "stall the database link for good",
        "database link",
        1,
        _break(_database_proxies, _forget),
        _has_own_connections,
        healing="after recovery",
    ),
    Fault("kill the database", "database", 3, partial(_database_down, kill=True), _has_server),
    Fault("freeze the database", "database", 4, partial(_database_down, kill=False), _has_server),
    Fault("cut the S3 link", "S3 link", 8, _break(_s3_proxies, Proxy.cut), _is_on_s3, healing="none"),
    Fault("stall the S3 link", "S3 link", 6, _break(_s3_proxies, Proxy.stall), _is_on_s3),
    Fault("kill S3", "S3", 1, lambda route: _down(_s3(route).server, kill=True), _is_on_s3),
    Fault("freeze S3", "S3", 4, lambda route: _down(_s3(route).server, kill=False), _is_on_s3),
    Fault("kill the broker", "broker", 1, partial(_broker_down, kill=True), _is_single),
    Fault("freeze the broker", "broker", 5, partial(_broker_down, kill=False), _is_single),
    Fault("kill a leader", "broker", 3, partial(_depose, kill=True), _is_cluster),
    Fault("freeze a leader", "broker", 8, partial(_depose, kill=False), _is_cluster),
)
