"""This process's one connection to a Ray cluster. It lasts until the process ends, as is usual with Ray."""

import asyncio
import logging
import os
import socket
import threading
from functools import partial
from urllib.parse import urlsplit

from headrace_checkpoint import ConfigError, Unavailable

from .threads import on_thread

log = logging.getLogger("headrace")

_REACH_TIMEOUT_S = 5.0
_CONNECT_TIMEOUT_S = 60.0
_REMEDY = "Check ray_address, and that `ray start` has made this machine a node of the cluster."

_connecting = threading.Lock()


async def connect(address: str | None) -> None:
    """Join a running cluster, unless the program has joined one. It never starts one."""
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            await asyncio.wrap_future(on_thread(partial(_connect, address)))
    except TimeoutError:
        raise Unavailable(f"Ray did not answer in {_CONNECT_TIMEOUT_S:g} s. {_REMEDY}") from None


def _connect(given: str | None) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    with _connecting:
        if ray.is_initialized():
            log.info("using the connection to Ray that this program has made already")
            return
        address = given or os.environ.get("RAY_ADDRESS") or "auto"
        if address != "auto":
            _check_reachable(address)
        _configure_driver()
        try:
            ray.init(address=address, logging_level=logging.ERROR)
        except Exception as error:
            if address == "auto" and "any running Ray" in str(error):
                raise ConfigError(
                    "found no Ray cluster on this machine. Start a node with `ray start`, or set ray_address."
                ) from None
            if type(error).__name__ == "AuthenticationError":  # Which older versions of Ray do not have.
                raise ConfigError(
                    f"Ray at {address} has refused this machine's token, or the lack of one. Give it the "
                    "cluster's in RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, and the same RAY_AUTH_MODE."
                ) from None
            raise Unavailable(f"cannot join Ray at {address}: {str(error).rstrip('.')}. {_REMEDY}") from None


def _check_reachable(address: str) -> None:
    """Ray itself would try a wrong address for many minutes."""
    if address.startswith("ray://"):
        raise ConfigError(
            "Ray's client (ray://) is not supported, since it would block the supervisor. Run Headrace on a "
            "node of the cluster, and give the head's HOST:PORT."
        )
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _REACH_TIMEOUT_S).close()
    except ValueError:
        raise ConfigError(f"Ray's address must be HOST:PORT, not {address!r}") from None
    except OSError as error:
        raise Unavailable(f"cannot reach Ray at {address}: {error.strerror or error}. {_REMEDY}") from None


def _configure_driver() -> None:
    """Set two things that `ray.init` has no argument for. They are why Ray's version has an upper bound."""
    from ray._private import ray_constants, utils

    # It would store the command line, where URLs have passwords.
    utils.get_entrypoint_name = lambda: "headrace"
    # And it would take SIGTERM, which is to drain, for a crash.
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True
