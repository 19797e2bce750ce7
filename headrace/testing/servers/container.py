"""The back end that runs a server in a container, through testcontainers."""

import contextlib
import functools
import importlib.util
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.testing.servers.cache import ServerUnavailable, tail
from headrace.testing.servers.process import HOST, SHUTDOWN_TIMEOUT_S, Launch

# In the container's own layer, which any image's user may write and which outlives a kill.
_DIRECTORY = "/tmp/headrace"
_PING_TIMEOUT_S = 5


@functools.cache
def why_no_engine() -> str | None:
    """Say what keeps servers from running in containers, if anything does."""
    if importlib.util.find_spec("testcontainers") is None:
        return "testcontainers is not installed"
    from docker.errors import DockerException
    from testcontainers.core.docker_client import DockerClient

    try:
        engine = DockerClient(timeout=_PING_TIMEOUT_S)
        with contextlib.closing(engine.client):
            engine.client.ping()
            is_near = engine.get_connection_mode().name == "docker_host"
            # A broker advertises its address, which has to be known before its container exists.
            if not (is_near and engine.host() in ("localhost", HOST)):
                return "the container engine does not publish ports on this machine's loopback"
    except (DockerException, OSError):
        return "no container engine answers"
    return None


class Container:
    """Runs the launch's own command in `image`, and publishes each port on loopback under the same number."""

    def __init__(self, launch: Launch, image: str, ports: Sequence[int]) -> None:
        from testcontainers.core.container import DockerContainer

        self._image = image
        self._container: Any = None
        with self._engine():
            self._handle = DockerContainer(image).with_command(["-c", _script(launch)])
        self._handle.with_kwargs(
            entrypoint=["sh"],
            user="nobody" if launch.refuses_root else None,
            stop_signal=launch.shutdown_signal.name,
        )
        # `with_bind_ports` would open a server that has no password on every interface.
        self._handle.ports.update({f"{port}/tcp": (HOST, port) for port in ports})

    def start(self) -> None:
        with self._engine():
            if self._container is None:
                self._container = self._handle.start().get_wrapped_container()
            else:
                self._container.start()

    def running(self) -> bool:
        return self._status() in ("running", "paused")

    def pause(self) -> None:
        if not self.running():
            raise RuntimeError("the server is not running")
        if self._status() == "running":
            with self._engine():
                self._container.pause()

    def resume(self) -> None:
        if not self.running():
            raise RuntimeError("the server is not running")
        if self._status() == "paused":
            with self._engine():
                self._container.unpause()

    def shut_down(self) -> None:
        if self.running():
            self.resume()
            with self._engine():
                self._container.stop(timeout=SHUTDOWN_TIMEOUT_S)

    def kill(self) -> None:
        if self.running():
            with self._engine():
                self._container.kill()
                self._container.wait(timeout=SHUTDOWN_TIMEOUT_S)

    def remove(self) -> None:
        with self._engine():
            self._handle.stop()

    def log_tail(self) -> str:
        with self._engine():
            return tail(self._container.logs(tail=100))

    def _status(self) -> str | None:
        if self._container is None:
            return None
        with self._engine():
            self._container.reload()
        return str(self._container.status)

    @contextlib.contextmanager
    def _engine(self) -> Iterator[None]:
        from docker.errors import DockerException

        try:
            yield
        except (DockerException, OSError) as error:
            raise ServerUnavailable(
                f"the container engine failed to run {self._image}: {error}. "
                "Fix that, or set HEADRACE_TEST_BACKEND=process."
            ) from error


def _script(launch: Launch) -> str:
    prepare = [f"printf %s {shlex.quote(text)} >{shlex.quote(name)}" for name, text in launch.files.items()]
    return "\n".join(
        [
            "set -e",
            f"mkdir -p {_DIRECTORY}",
            f"cd {_DIRECTORY}",
            "if [ ! -e prepared ]; then",
            *prepare,
            shlex.join(launch.setup),
            ": >prepared",
            "fi",
            f"exec {shlex.join(launch.command)}",
        ]
    )
