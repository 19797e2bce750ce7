"""The life cycle that all servers share. A subclass says what to launch and when it is ready."""

import importlib.util
import logging
import os
import secrets
import socket
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from headrace.contracts import Url
from headrace.testing.servers.cache import ServerUnavailable
from headrace.testing.servers.container import Container, why_no_engine
from headrace.testing.servers.given import Given
from headrace.testing.servers.process import HOST as HOST
from headrace.testing.servers.process import Backend, Launch, LocalProcess
from headrace_checkpoint import ConfigError

log = logging.getLogger("headrace.testing")

BackendName = Literal["url", "container", "process"]

_FORCE = "HEADRACE_TEST_BACKEND"
_START_TIMEOUT_S = 400
# Long enough for a service that CI started together with the tests.
_GIVEN_TIMEOUT_S = 30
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


@dataclass(frozen=True, kw_only=True)
class Product:
    """What it takes to have a server as something else than a local process."""

    name: str
    """As in its variables, and the extra that installs its client."""
    scheme: str
    client: str
    image: str
    default_port: int

    def variable(self, suffix: str) -> str:
        return f"HEADRACE_TEST_{self.name.upper()}_{suffix}"


class Server(ABC):
    """A real server, with data of its own that lasts until `stop`.

    Unless `backend` or HEADRACE_TEST_BACKEND says which, it is the one at a URL in the environment, else a
    container if an engine answers, else a local process. `str(server)` tells which, and why.

    Every method blocks, and may be called whether or not an event loop runs in the calling thread.
    """

    # Without one, it is always a local process.
    _product: ClassVar[Product | None] = None

    def __init__(self, *, backend: BackendName | None = None) -> None:
        self.backend, self._why = _choose(self._product, backend)
        self.host = HOST
        self._backend: Backend | None = None
        self._is_faulted = False
        self._given: Url | None = None
        self._image = ""
        if self._product and self.backend == "url":
            self._given, self.host, self.port = _read_url(self._product)
        else:
            self.port = free_port()
        if self._product and self.backend == "container":
            self._image = os.environ.get(self._product.variable("IMAGE")) or self._product.image

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    def __str__(self) -> str:
        where = {
            "url": f"at {self.address}",
            "container": f"in a container of {self._image}",
            "process": "as a local process",
        }
        return f"{type(self).__name__} {where[self.backend]}{self._why and f' ({self._why})'}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def fetch(self) -> None:
        """Put a local process's programs in the cache. Raises `ServerUnavailable` if it cannot."""
        if self.backend == "process":
            self._launch()

    def start(self) -> None:
        """Start the server unless it is running, and return once it answers.

        Raises `ServerUnavailable` if it cannot, and is then stopped.
        """
        if self._backend is None:
            self._backend = self._new_backend()
            log.info("using %s", self)
        try:
            if not self._backend.running():
                self._backend.start()
            self._await_ready(self._backend)
        except BaseException:
            self.stop()
            raise
        self._is_faulted = False

    def stop(self) -> None:
        """End the server and delete its data. One at a given URL is left as it is."""
        self._is_faulted = True
        backend, self._backend = self._backend, None
        if backend is not None:
            backend.remove()

    def kill(self) -> None:
        """Send SIGKILL to all the server's processes. The data is kept for `start` or `restart`."""
        self._started().kill()
        self._is_faulted = True

    def pause(self) -> None:
        """Freeze the server: its connections stay open and nothing answers."""
        self._started().pause()
        self._is_faulted = True

    def resume(self) -> None:
        self._started().resume()

    def restart(self) -> None:
        """Shut the server down if it is running, then start it on the same ports and data."""
        self._started().shut_down()
        self.start()

    def heal(self) -> None:
        """Undo any `kill`, `pause` or `stop`, and return once the server answers."""
        if self._is_faulted:
            if self.backend != "url" and self._backend is not None and self._backend.running():
                self._backend.resume()
            self.start()

    @abstractmethod
    def _launch(self) -> Launch:
        """Fetch the server if need be, and say how to run it."""

    @abstractmethod
    def _probe(self) -> None:
        """Raise any exception, within a bounded time, unless the server is ready for clients."""

    def _published_ports(self) -> list[int]:
        return [self.port]

    @property
    def _listen_host(self) -> str:
        # A published port arrives on the container's own interface, not on its loopback.
        return "0.0.0.0" if self.backend == "container" else HOST

    def _new_backend(self) -> Backend:
        if self._product and importlib.util.find_spec(self._product.client) is None:
            raise ServerUnavailable(
                f"{type(self).__name__} needs its client: pip install 'headrace[{self._product.name}]'"
            )
        if self._product and self.backend == "url":
            return Given(self._product.variable("URL"))
        if self.backend == "container":
            return Container(self._launch(), self._image, self._published_ports())
        return LocalProcess(self._launch())

    def _started(self) -> Backend:
        if self._backend is None:
            raise RuntimeError(f"{type(self).__name__} has not been started")
        return self._backend

    def _await_ready(self, backend: Backend) -> None:
        timeout_s = _GIVEN_TIMEOUT_S if self.backend == "url" else _START_TIMEOUT_S
        deadline, pause_s = time.monotonic() + timeout_s, 0.1
        while True:
            try:
                return self._probe()
            except ImportError:
                raise
            except Exception as error:
                if not backend.running():
                    problem = "exited while starting"
                elif time.monotonic() > deadline:
                    problem = f"was not ready in {timeout_s} s ({error!r})"
                else:
                    time.sleep(pause_s)
                    # Each probe takes time from a server that is short of it.
                    pause_s = min(pause_s * 1.1, 1)
                    continue
            raise ServerUnavailable(f"{self} {problem}. Its log ends:\n{backend.log_tail()}")


def _choose(product: Product | None, asked: str | None) -> tuple[BackendName, str]:
    """Return the back end, and the reason where it is not plain."""
    if product is None:
        return "process", ""
    forced = asked or os.environ.get(_FORCE)
    setting = f"{'backend' if asked else _FORCE}={forced}"
    variable = product.variable("URL")
    if forced == "process":
        return "process", setting
    if forced == "container":
        if problem := why_no_engine():
            raise ServerUnavailable(f"{setting}, but {problem}. Fix that, or choose process.")
        return "container", setting
    if forced and forced != "url":
        raise ServerUnavailable(f"{setting} names no back end. Choose url, container or process.")
    if os.environ.get(variable):
        return "url", f"from {variable}"
    if forced:
        raise ServerUnavailable(f"{setting}, but {variable} is not set. Set it to the server's URL.")
    problem = why_no_engine()
    return ("process", problem) if problem else ("container", "")


def _read_url(product: Product) -> tuple[Url, str, int]:
    variable = product.variable("URL")
    try:
        url = Url.parse(os.environ[variable])
        (address,) = url.hosts(product.default_port)
    except (ConfigError, ValueError):
        url = None
    if url is None or url.scheme not in (product.name, product.scheme):
        raise ServerUnavailable(
            f"{variable} must name one host, as {product.scheme}://localhost:{product.default_port} does"
        )
    host, _, port = address.rpartition(":")
    return url, host, int(port)
