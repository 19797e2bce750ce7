"""The `processes` executor: each pipeline in a fresh interpreter.

Not `multiprocessing`: its spawn runs the user's main module again, and cannot send a lambda or a closure.
Nothing secret is on the child's command line; the assignment goes over the channel.
"""

import asyncio
import logging
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from headrace.pipeline import Assignment, Report
from headrace.pipeline.stacks import Place, culprit

from .base import FOR_SILENCE, LastSeen, Listener
from .channel import STACKS_SIGNAL, Channel, Drain, Ended, Start
from .relay import Crashed, conclude, log_levels, pack, pass_on

# Imports make many objects and no garbage. The pipeline turns the collector on again.
_MAIN = "import gc; gc.disable(); from headrace.executors.child import main; main()"
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_STACKS_TIMEOUT_S = 1.0


async def run_in_process(assignment: Assignment, drain: asyncio.Event, report: Listener) -> None:
    start = Start(sys.path, log_levels(), pack(assignment))
    ours, theirs = socket.socketpair()
    channel = await Channel.over(ours)
    our_stacks, their_stacks = socket.socketpair()
    with theirs, their_stacks:
        descriptors = [theirs.fileno(), their_stacks.fileno()]
        # In a group of its own, Ctrl-C reaches only the supervisor, which then drains it.
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN, *map(str, descriptors), str(os.getpid())],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            process_group=0,
        )
    asking = asyncio.create_task(_ask_to_drain(channel, drain))
    try:
        channel.send(start)
        ended = await _relay(channel, report)
        if ended is not None:
            # Hanging up lets it exit in the usual way, flushing what the user's code has buffered.
            channel.close()
            await _wait(process, timeout_s=5)
    except asyncio.CancelledError as cancelled:
        if FOR_SILENCE in cancelled.args and (place := await _find_culprit(process, our_stacks)):
            report(LastSeen(str(place)))
        raise
    finally:
        asking.cancel()
        our_stacks.close()
        channel.close()
        process.kill()
        await _wait(process, timeout_s=5)
    if ended is None:
        raise Crashed(f"its process {_describe(process.returncode)}")
    conclude(ended)


async def _relay(channel: Channel, report: Callable[[Report], None]) -> Ended | None:
    while True:
        match await channel.receive():
            case Report() | logging.LogRecord() as message:
                pass_on(message, report)
            case Ended() as ended:
                return ended
            case _:
                return None


async def _find_culprit(process: "subprocess.Popen[bytes]", stacks: socket.socket) -> Place | None:
    """The user's code that blocks a child's event loop, or holds its interpreter lock."""
    process.send_signal(STACKS_SIGNAL)
    stacks.setblocking(False)
    dump = b""
    with suppress(TimeoutError, OSError):
        async with asyncio.timeout(_STACKS_TIMEOUT_S):
            while piece := await asyncio.get_running_loop().sock_recv(stacks, 1 << 16):
                dump += piece
    for thread in reversed(dump.decode(errors="replace").split("\n\n")):  # The event loop's comes last.
        stack = [Place(file, int(line), name) for file, line, name in reversed(_FRAME.findall(thread))]
        if any(place.is_ours for place in stack) and (found := culprit(stack)):
            return found
    return None


async def _ask_to_drain(channel: Channel, drain: asyncio.Event) -> None:
    await drain.wait()
    channel.send(Drain())


async def _wait(process: "subprocess.Popen[bytes]", *, timeout_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while process.poll() is None:
                await asyncio.sleep(0.01)


def _describe(status: int | None) -> str:
    if status is not None and -status in set(signal.Signals):
        return f"was ended by {signal.Signals(-status).name}"
    return f"exited with status {status}"
