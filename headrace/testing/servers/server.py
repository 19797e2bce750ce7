"""The life cycle that all servers share. A subclass says what to launch and when it is ready."""

import secrets
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.process import Backend, Launch, LocalProcess

HOST = "127.0.0.1"
_START_TIMEOUT_S = 150
# Below the ports that systems give to outgoing connections, one of which could otherwise take a
# server's port while it is down.
_PORTS = range(15_000, 32_000)
_handed_out: set[int] = set()


def free_port() -> int:
    for _ in range(1000):
        port = secrets.choice(_PORTS)
        if port in _handed_out:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        _handed_out.add(port)
        return port
    raise ServerUnavailable(f"found no free port from {_PORTS[0]} to {_PORTS[-1]}")


def fresh_name(prefix: str) -> str:
    """Return a name that is valid for a topic, a stream, a database and a table."""
    return f"{prefix}_{secrets.token_hex(5)}"


class Server(ABC):
    """A real server on loopback, with data of its own that lasts until `stop`.

    Every method blocks, and may be called whether or not an event loop runs in the calling thread.
    """

    def __init__(self, *, backend: Callable[[Launch], Backend] = LocalProcess) -> None:
        self.port = free_port()
        self._new_backend = backend
        self._backend: Backend | None = None

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def fetch(self) -> None:
        """Put the server in the cache without starting it. Raises `ServerUnavailable` if it cannot."""
        self._launch()

    def start(self) -> None:
        """Start the server unless it is running, and return once it answers.

        Raises `ServerUnavailable` if it cannot, and is then stopped.
        """
        if self._backend is None:
            self._backend = self._new_backend(self._launch())
        try:
            if not self._backend.running():
                self._backend.start()
            self._await_ready(self._backend)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """End the server and delete its data."""
        backend, self._backend = self._backend, None
        if backend is not None:
            backend.remove()

    def kill(self) -> None:
        """Send SIGKILL to all the server's processes. The data is kept for `start` or `restart`."""
        self._started().kill()

    def pause(self) -> None:
        """Freeze the server: its connections stay open and nothing answers."""
        self._started().pause()

    def resume(self) -> None:
        self._started().resume()

    def restart(self) -> None:
        """Shut the server down if it is running, then start it on the same ports and data."""
        self._started().shut_down()
        self.start()

    @abstractmethod
    def _launch(self) -> Launch:
        """Fetch the server if need be, and say how to run it."""

    @abstractmethod
    def _probe(self) -> None:
        """Raise any exception, within a bounded time, unless the server is ready for clients."""

    def _started(self) -> Backend:
        if self._backend is None:
            raise RuntimeError(f"{type(self).__name__} has not been started")
        return self._backend

    def _await_ready(self, backend: Backend) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while True:
            try:
                return self._probe()
            except ImportError:
                raise
            except Exception as error:
                if not backend.running():
                    problem = "exited while starting"
                elif time.monotonic() > deadline:
                    problem = f"was not ready in {_START_TIMEOUT_S} s ({error!r})"
                else:
                    time.sleep(0.1)
                    continue
            raise ServerUnavailable(f"{type(self).__name__} {problem}. Its log ends:\n{backend.log_tail()}")
