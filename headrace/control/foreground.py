"""Running ingests as a program's whole job, with signals."""

import asyncio
import logging
import signal
import threading
from collections.abc import Awaitable, Callable

from headrace.contracts import DrainFailed
from headrace.pipeline import Ingest

from .service import Service
from .status import Status

log = logging.getLogger("headrace")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run(*ingests: Ingest, executor: str = "processes") -> dict[str, Status]:
    """Run ingests until they end, and return how they did by name. Raises the first failure.

    SIGTERM or Ctrl-C drains them. A second one kills them at once, and raises `DrainFailed`.
    """
    service = Service(ingests, executor=executor)
    serve(service)
    return service.status()


def serve(service: Service, beside: Callable[[], Awaitable[None]] | None = None) -> None:
    """Like `run`. `beside` runs from when the service has started until it has drained."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.getsignal(number) for number in _SIGNALS if on_main_thread}
    try:
        asyncio.run(_serve(service, beside, handle_signals=on_main_thread))
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


async def _serve(
    service: Service, beside: Callable[[], Awaitable[None]] | None, *, handle_signals: bool
) -> None:
    drain = asyncio.Event()
    companions: list[asyncio.Future[None]] = []

    async def work() -> None:
        async with service:
            if beside is not None:
                companions.append(asyncio.ensure_future(beside()))
            companions.append(waiting := asyncio.create_task(service.wait()))
            companions.append(asking := asyncio.create_task(_wait(drain)))
            await asyncio.wait([waiting, asking], return_when=asyncio.FIRST_COMPLETED)
            if not waiting.cancel():
                waiting.result()

    def on_signal() -> None:
        if drain.is_set() or not companions:  # Asked twice, or still connecting and so holding nothing.
            working.cancel()
        else:
            log.info("draining; signal again to exit at once")
            drain.set()

    working = asyncio.create_task(work())
    if handle_signals:
        for number in _SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
    await asyncio.wait([working])
    for companion in companions:
        companion.cancel()
    if not working.cancelled():
        working.result()
    elif drain.is_set():
        raise DrainFailed("stopped without draining. Nothing is lost: a restart reads those records again.")


async def _wait(event: asyncio.Event) -> None:
    await event.wait()
