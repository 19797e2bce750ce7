"""The main module of a pipeline's process."""

import asyncio
import ctypes
import gc
import logging
import logging.handlers
import os
import pickle
import signal
import socket
import sys
import traceback
from contextlib import suppress

from headrace.pipeline import run_pipeline
from headrace_checkpoint import HeadraceError

from .channel import Channel, Drain, Ended, Start

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _Forwarder(logging.handlers.QueueHandler):
    """Hands log records to the supervisor, whose program decides where they go."""

    def __init__(self, channel: Channel) -> None:
        logging.Handler.__init__(self)
        self._channel = channel
        self._loop = asyncio.get_running_loop()

    def enqueue(self, record: logging.LogRecord) -> None:
        # A user's `extra` may hold anything, and only plain values are sure to pickle.
        plain = {k: v for k, v in vars(record).items() if isinstance(v, str | int | float | None)}
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._channel.offer, logging.makeLogRecord(plain))


async def _serve(end: socket.socket) -> None:
    drain = asyncio.Event()
    # systemd signals every process of a service, not only the first.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, drain.set)
    channel = await Channel.over(end)
    start = await channel.receive()
    if not isinstance(start, Start):
        return
    sys.path[:] = start.path
    logging.root.addHandler(_Forwarder(channel))
    for name, level in start.log_levels.items():
        logging.getLogger(name).setLevel(level)
    running = asyncio.create_task(_run(start, drain, channel))
    while isinstance(await channel.receive(), Drain):
        drain.set()
    if not running.done():
        os._exit(1)  # The supervisor is gone.


async def _run(start: Start, drain: asyncio.Event, channel: Channel) -> None:
    try:
        assignment = pickle.loads(start.assignment)
        _tune_memory()
        await run_pipeline(assignment, drain, channel.offer)
        ended = Ended()
    except HeadraceError as error:
        cause = error.__cause__
        ended = Ended(_portable(error), "".join(traceback.format_exception(cause)) if cause else None)
    except Exception as error:
        ended = Ended(RuntimeError(repr(error)), "".join(traceback.format_exception(error)))
    await asyncio.sleep(0)  # Log records first.
    channel.send(ended)


def _tune_memory() -> None:
    """For a process that is ours alone; the `tasks` executor leaves its host's settings as they are."""
    # Batches are many short-lived objects without cycles, which the collector would scan for nothing.
    gc.freeze()
    gc.set_threshold(200_000)
    # glibc hands every large buffer back to the kernel, and the next batch then faults it in again.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def _portable(error: HeadraceError) -> HeadraceError:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return HeadraceError(str(error))
    return error


def main(descriptor: int, supervisor_pid: int) -> None:
    # The closed channel tells a running child; only the kernel can end one that is frozen or stuck in C.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == supervisor_pid:
        end = socket.socket(fileno=descriptor)
        end.set_inheritable(False)  # Or a process that a handler starts would hide this one's death.
        asyncio.run(_serve(end))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
