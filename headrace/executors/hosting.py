"""Running one pipeline in a process that is its alone, for a supervisor that is elsewhere."""

import asyncio
import ctypes
import gc
import logging
import logging.handlers
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from headrace.pipeline import run_pipeline
from headrace_checkpoint import ConfigError, HeadraceError

from .channel import Ended, Start

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


async def host(start: Start, drain: asyncio.Event, offer: Callable[[object], None]) -> Ended:
    """`offer` takes the reports and the log records, on the event loop's thread."""
    logging.root.addHandler(_Forwarder(offer))
    for name, level in start.log_levels.items():
        logging.getLogger(name).setLevel(level)
    _tune_memory()  # Before the user's code is loaded: what is frozen is not closed or flushed at exit.
    try:
        try:
            assignment = pickle.loads(start.assignment)
        except ImportError as error:
            raise ConfigError(f"a pipeline cannot import what it needs: {error}. Install it.") from error
        await run_pipeline(assignment, drain, offer)
        ended = Ended()
    except HeadraceError as error:
        cause = error.__cause__
        ended = Ended(_portable(error), "".join(traceback.format_exception(cause)) if cause else None)
    except Exception as error:
        ended = Ended(RuntimeError(repr(error)), "".join(traceback.format_exception(error)))
    await asyncio.sleep(0)  # Log records first.
    return ended


class _Forwarder(logging.handlers.QueueHandler):
    """Hands log records to the supervisor, whose program decides where they go."""

    def __init__(self, offer: Callable[[object], None]) -> None:
        logging.Handler.__init__(self)
        self._offer = offer
        self._loop = asyncio.get_running_loop()

    def enqueue(self, record: logging.LogRecord) -> None:
        # A user's `extra` may hold anything, and only plain values are sure to pickle.
        plain = {k: v for k, v in vars(record).items() if isinstance(v, str | int | float | None)}
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._offer, logging.makeLogRecord(plain))


def _tune_memory() -> None:
    """For a process that is ours alone; the `tasks` executor leaves its host's settings as they are."""
    # Batches are many short-lived objects without cycles, which the collector would scan for nothing.
    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()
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
