"""A TCP proxy on loopback, which cuts or stalls the connections that pass through it."""

import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from headrace.testing.servers.server import HOST, free_port

_COMMIT = b"COMMIT\0"
# Enough of the last read to find a text that two reads share.
_OVERLAP_BYTES = 256
_READ_BYTES = 256 << 10
_CONNECT_TIMEOUT_S = 5


class _Link:
    """One client's connection, and the one to the server that carries it on."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client, self.server = client, server
        self.flowing = threading.Event()
        self.flowing.set()
        self.is_cut = False
        self.loses_answer: threading.Event | None = None

    def stall(self) -> None:
        self.flowing.clear()

    def cut(self) -> None:
        self.is_cut = True
        self.flowing.set()
        _shut(self.client, socket.SHUT_RDWR)


@dataclass
class _Trap:
    statement: bytes
    spring: Callable[[_Link], None]
    sprung: threading.Event = field(default_factory=threading.Event)


class Proxy:
    """Forwards `address` to the server at `target`, a host:port, while it is entered.

    Kafka and Pulsar tell their clients where to connect, so they must advertise the proxy's address.
    `bytes_up` and `bytes_down`, which count what went to and came from the server, show whether they do.
    """

    def __init__(self, target: str) -> None:
        self.redirect(target)
        self._port = free_port()
        self._lock = threading.Lock()
        self._links: set[_Link] = set()
        self._trap: _Trap | None = None
        self._doomed: tuple[re.Pattern[bytes], threading.Event] | None = None
        self._stalls_new = False
        self.address = f"{HOST}:{self._port}"
        self.bytes_up = self.bytes_down = 0

    def __enter__(self) -> Self:
        self._listener = socket.create_server((HOST, self._port))
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        _shut(self._listener, socket.SHUT_RDWR)  # Closing alone does not end an `accept`.
        self._listener.close()
        self.cut()

    def redirect(self, target: str) -> None:
        """Send new connections to another server, as a changed DNS record does."""
        host, _, port = target.rpartition(":")
        self._target = host, int(port)

    def cut(self) -> int:
        """Close every open connection, and return how many there were. New ones are served."""
        with self._lock:
            for link in self._links:
                link.cut()
                _shut(link.server, socket.SHUT_RDWR)
            return len(self._links)

    def stall(self, *, new: bool = True) -> int:
        """Keep every connection open and pass nothing on until `resume`. Returns how many there were.

        With `new=False` later connections work, as when a firewall has forgotten the earlier ones.
        """
        with self._lock:
            self._stalls_new = new
            for link in self._links:
                link.stall()
            return len(self._links)

    def resume(self) -> None:
        """Pass on what was held back, and call off a fault that is waiting for its COMMIT."""
        with self._lock:
            self._stalls_new, self._trap, self._doomed = False, None, None
            for link in self._links:
                link.flowing.set()

    def cut_after_commit(self, statement: str = "") -> threading.Event:
        """Let PostgreSQL have the next COMMIT, and close that connection before the answer.

        Only a transaction that has sent the text `statement` counts, and only without TLS. The event is set
        once it has happened.
        """
        self._trap = trap = _Trap(statement.encode(), _Link.cut)
        return trap.sprung

    def stall_after_commit(self, statement: str = "") -> threading.Event:
        """As `cut_after_commit`, but the connection stays open and the answer waits for `resume`."""
        self._trap = trap = _Trap(statement.encode(), _Link.stall)
        return trap.sprung

    def lose_answer(self, request: str) -> threading.Event:
        """Let an HTTP server carry out the next request that matches, and close in place of its answer."""
        self._doomed = doomed = re.compile(request.encode()), threading.Event()
        return doomed[1]

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self._target, _CONNECT_TIMEOUT_S) as server:
            server.settimeout(None)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(client, server)
            with self._lock:
                self._links.add(link)
                if self._stalls_new:
                    link.stall()
            answers = threading.Thread(target=self._pass_down, args=[link], daemon=True)
            answers.start()
            self._pass_up(link)
            answers.join()
            with self._lock:
                self._links.remove(link)

    def _pass_up(self, link: _Link) -> None:
        tail, matched = b"", None
        while data := _receive(link.client, link):
            sprung = None
            if trap := self._trap:
                before, commit, after = (tail + data).partition(_COMMIT)
                matched = trap if trap.statement in before else matched
                # Before the COMMIT goes on, or the answer could slip through.
                sprung = trap.sprung if commit and matched is trap and self._spring(trap, link) else None
                tail, matched = (after, None) if commit else (before, matched)
                tail = tail[-_OVERLAP_BYTES:]
            with self._lock:
                self.bytes_up += len(data)
                if self._doomed and self._doomed[0].match(data):
                    link.loses_answer, self._doomed = self._doomed[1], None
            with suppress(OSError):  # The other direction finds the server gone.
                link.server.sendall(data)
            if sprung:
                sprung.set()
        _shut(link.server, socket.SHUT_WR)

    def _pass_down(self, link: _Link) -> None:
        with suppress(OSError):
            while data := _receive(link.server, link):
                if link.loses_answer and not data.startswith(b"HTTP/1.1 100"):
                    link.cut()
                    link.loses_answer.set()
                    break
                with self._lock:
                    self.bytes_down += len(data)
                link.client.sendall(data)
        _shut(link.client, socket.SHUT_RDWR)

    def _spring(self, trap: _Trap, link: _Link) -> bool:
        with self._lock:
            if self._trap is not trap:
                return False
            self._trap = None
            trap.spring(link)
            return True


def _receive(end: socket.socket, link: _Link) -> bytes:
    """The next bytes to pass on, or none at the end. A stall holds back the end too."""
    try:
        data = end.recv(_READ_BYTES)
    except OSError:
        data = b""
    link.flowing.wait()
    return b"" if link.is_cut else data


def _shut(end: socket.socket, how: int) -> None:
    with suppress(OSError):  # The peer has gone already.
        end.shutdown(how)
