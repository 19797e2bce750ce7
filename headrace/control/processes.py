"""The `processes` executor: each pipeline in a fresh interpreter.

Not `multiprocessing`: its spawn runs the user's main module again, and cannot send a lambda or a closure.
Nothing secret is on the child's command line; the assignment goes over the channel.
"""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from headrace.pipeline import Assignment, Report

from .channel import Channel, Drain, Ended, Start
from .relay import Crashed, conclude, log_levels, pack, pass_on

# Imports make many objects and no garbage. The pipeline turns the collector on again.
_MAIN = "import gc; gc.disable(); from headrace.control.child import main; main()"


async def run_in_process(
    assignment: Assignment, drain: asyncio.Event, report: Callable[[Report], None]
) -> None:
    start = Start(sys.path, log_levels(), pack(assignment))
    ours, theirs = socket.socketpair()
    channel = await Channel.over(ours)
    with theirs:
        # In a group of its own, Ctrl-C reaches only the supervisor, which then drains it.
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno()), str(os.getpid())],
            pass_fds=[theirs.fileno()],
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
    finally:
        asking.cancel()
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
