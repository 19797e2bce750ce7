"""The main module of a pipeline's process."""

import asyncio
import ctypes
import faulthandler
import os
import signal
import socket
import sys

from .channel import STACKS_SIGNAL, Channel, Drain, Start
from .hosting import host

_PR_SET_PDEATHSIG = 1


async def _serve(end: socket.socket) -> None:
    drain = asyncio.Event()
    # systemd signals every process of a service, not only the first.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, drain.set)
    channel = await Channel.over(end)
    start = await channel.receive()
    if not isinstance(start, Start):
        return
    sys.path[:] = start.path
    running = asyncio.create_task(_run(start, drain, channel))
    while isinstance(await channel.receive(), Drain):
        drain.set()
    if not running.done():
        os._exit(1)  # The supervisor is gone.


async def _run(start: Start, drain: asyncio.Event, channel: Channel) -> None:
    channel.send(await host(start, drain, channel.offer))


def main() -> None:
    descriptor, stacks, supervisor_pid = map(int, sys.argv[1:])
    os.set_inheritable(stacks, False)
    faulthandler.register(STACKS_SIGNAL, stacks)  # It needs neither the event loop nor the interpreter lock.
    # The closed channel tells a running child; only the kernel can end one that is frozen or stuck in C.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == supervisor_pid:
        end = socket.socket(fileno=descriptor)
        end.set_inheritable(False)  # Or a process that a handler starts would hide this one's death.
        asyncio.run(_serve(end))
