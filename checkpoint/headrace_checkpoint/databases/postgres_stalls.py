"""Telling a stalled connection from a slow statement.

A proxy or firewall can keep a connection open, and even answer its keep-alives, while it passes nothing on.
No time-out tells that from a statement that is merely slow. The server can, on a second connection.
"""

import math
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

T = TypeVar("T")

SILENCE_S = 10.0
_LONGEST_SILENCE_S = 320.0

# By name too, since behind a pooler the pid is made up. A session that has only just answered counts.
_IS_AT_WORK = """
    SELECT 1 FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND (pid = %s OR application_name = current_setting('application_name'))
        AND (wait_event_type IS DISTINCT FROM 'Client' OR state_change > now() - make_interval(secs => %s))"""


class Connection(psycopg.Connection[Any]):
    """Fails, as if it were lost, once it has waited `silence_s` for the server and `is_stalled` agrees."""

    silence_s = math.inf
    has_stalled = False
    is_stalled: Callable[[], bool] = staticmethod(lambda: True)

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._watched(gen), *args, **kwargs)

    def hang_up(self) -> None:
        """From any thread. A cancel request needs a server that answers; shutting the socket does not."""
        with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(self.fileno())) as link:
            link.shutdown(socket.SHUT_RDWR)

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg resumes this when the socket is ready, and ten times a second when it is not."""
        try:
            wanted, heard_at = next(steps), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > self.silence_s:
                    if self.is_stalled() and not self._has_news():
                        self.has_stalled = True
                        self.hang_up()
                    heard_at = time.monotonic()
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def _has_news(self) -> bool:
        poll = select.poll()
        poll.register(self.fileno(), select.POLLIN)
        return bool(poll.poll(0))


class Watch:
    """Makes one client's connections, and watches them."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._silence_s = SILENCE_S

    def connect(self) -> Connection:
        connection = self._connect()
        pid = connection.info.backend_pid
        connection.silence_s, connection.is_stalled = self._silence_s, lambda: self._is_stalled(pid)
        return connection

    def note_commit(self) -> None:
        self._silence_s = SILENCE_S

    def _is_stalled(self, pid: int) -> bool:
        try:
            with closing(self._connect()) as second:
                second.autocommit, second.silence_s = True, SILENCE_S
                if second.execute(_IS_AT_WORK, (pid, SILENCE_S / 2)).fetchone():
                    return False
        except psycopg.errors.ConnectionTimeout:
            pass  # The server answers nobody, which should show as an outage.
        except psycopg.Error:
            return False  # It may only be out of connections.
        # A large batch on a very slow link looks the same, and must get through in the end.
        self._silence_s = min(self._silence_s * 2, _LONGEST_SILENCE_S)
        return True
