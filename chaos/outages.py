"""Faults that take records or commits away: retention, power cuts, failovers and restored backups."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from chaos.alarms import named_by
from chaos.brokers.base import Kept
from chaos.forms import id_in
from chaos.route import STANDSTILL_S, Route
from chaos.runners import Runner
from chaos.stores import PostgresStore, SqliteStore
from chaos.waiting import Failed, Missed, until

_BURST = 120
_REMEDY = r"(?m)^ +headrace (checkpoint reset .*)$"


@contextmanager
def expire_read(route: Route) -> Iterator[None]:
    """Retention removes all that was read, which must raise no alarm."""
    with route.at_rest():
        route.topic.remove_all()
    yield


@contextmanager
def overtake(route: Route) -> Iterator[None]:
    with route.at_rest(), _away(route):
        unread = _send_unread(route)
        time.sleep(route.topic.blind_s)
        route.topic.remove_all()
    with _named(route, unread, was_rewound=False):
        yield


@contextmanager
def lose_tail(route: Route) -> Iterator[None]:
    """The broker loses records that were read and some that were not, and then outgrows the checkpoint."""
    with route.at_rest():
        cut_power = route.topic.sync_point()
        route.producer.burst(_BURST)
        route.await_all()
        route.read_on()
        with _away(route):
            unread = _send_unread(route)
            cut_power()
            route.producer.burst(route.chance.choice([1, 4]) * _BURST // 2)
    with _named(route, unread, was_rewound=True):
        yield


@contextmanager
def fail_over(route: Route, *, is_synchronous: bool) -> Iterator[None]:
    """An asynchronous replica lacks commits whose records have been acknowledged to the broker."""
    store = route.store
    assert isinstance(store, PostgresStore)
    with store.failover(is_synchronous=is_synchronous) as link:
        route.recover()
        if not is_synchronous:
            # What is in the replica by now may have been removed from the topic.
            [(sent,)] = store.execute("SELECT pg_current_wal_lsn()::text")
            query = f"SELECT 1 FROM pg_stat_replication WHERE flush_lsn >= '{sent}'"
            until(lambda: store.execute(query), STANDSTILL_S, Failed("the replica did not catch up"))
            link.stall()
        arrived = route.arrived
        route.recover()
    is_whole = route.has_all_since(arrived)
    if is_synchronous and not is_whole:
        raise Failed("a synchronous replica lacks records that were stored")
    route.arrived = arrived
    if not is_synchronous and is_whole:
        raise Missed
    yield


@contextmanager
def restore_backup(route: Route) -> Iterator[None]:
    assert isinstance(route.store, SqliteStore)
    arrived, restore = route.arrived, route.store.back_up()
    route.recover()
    route.runners.drain_all()
    restore()
    route.arrived = arrived
    yield


def _send_unread(route: Route) -> list[Kept]:
    first = len(route.producer.sends)
    route.producer.burst(_BURST)
    route.excused.update(range(first, len(route.producer.sends)))
    return route.read_on()


@contextmanager
def _away(route: Route) -> Iterator[None]:
    """The runners are stopped, or cut off from the broker."""
    with ExitStack() as stack:
        if route.chance.random() < 0.5:
            route.runners.drain_all()
        else:
            for proxy in route.topic.proxies:
                proxy.stall()
                stack.callback(proxy.resume)
                stack.callback(proxy.cut)  # Or what it has held back would arrive after all.
        yield


@contextmanager
def _named(route: Route, unread: Sequence[Kept], *, was_rewound: bool) -> Iterator[None]:
    """Be the operator who runs each printed command, until every record that is gone has been named."""
    runners, known, mark = route.runners, len(route.alarms), route.log.mark()

    def resolve(runner: Runner) -> None:
        nonlocal mark
        runners.kill(runner)
        if runner.returncode != 1 or not (printed := route.log.find(_REMEDY, mark)):
            raise Failed(f"a runner ended with status {runner.returncode}, and printed no remedy")
        if not runners.operate(*shlex.split(printed[-1]), "--yes"):
            raise Failed("the command that an error printed has failed")
        mark = route.log.mark()
        runners.start()

    def named() -> set[int]:
        return named_by(route.read_alarms()[known:], unread, was_rewound=was_rewound)

    def is_settled() -> bool:
        runners.check()
        rest = {id_in(record.payload) for record in unread} - named()
        return all(route.store.holds(range(number, number + 1)) for number in rest)

    otherwise, runners.on_exit = runners.on_exit, resolve
    try:
        if not runners.live:
            runners.start()
        until(is_settled, STANDSTILL_S, Failed("records were removed unread, and no alarm has named them"))
        yield
        route.named |= named()
        route.alarms = route.read_alarms()
    finally:
        runners.on_exit = otherwise
