"""Running ingests as a program's whole job, with signals."""

import asyncio
import logging
import signal
import threading
from collections.abc import Awaitable, Callable

from headrace.contracts import DrainFailed
from headrace.ingest import Ingest
from headrace.monitoring.status import Status

from .service import Service

log = logging.getLogger("headrace")


def run(*ingests: Ingest, executor: str = "processes", ray_address: str | None = None) -> dict[str, Status]:
    """Run ingests until they end, and return how they did by name. Raises the first failure.

    SIGTERM or Ctrl-C drains them. A second one kills them at once, and raises `DrainFailed`.
    """
    service = Service(ingests, executor=executor, ray_address=ray_address)
    serve(service)
    return service.status()


def serve(
    service: Service,
    beside: Callable[[], Awaitable[None]] | None = None,
    *,
    reload: Callable[[], None] | None = None,
) -> None:
    """Like `run`. `beside` runs from when the service has started until it has drained.

    With `reload`, SIGHUP calls that.
    """
    foreground = _Foreground(service, beside)
    handlers: dict[int, Callable[[], None]] = {}
    if threading.current_thread() is threading.main_thread():
        handlers = dict.fromkeys((signal.SIGINT, signal.SIGTERM), foreground.on_stop)
        if reload is not None:
            handlers[signal.SIGHUP] = lambda: reload() if foreground.is_serving else None
    earlier = {number: signal.getsignal(number) for number in handlers}
    try:
        asyncio.run(foreground.run(handlers))
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class _Foreground:
    def __init__(
        self,
        service: Service,
        beside: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._service, self._beside = service, beside
        self._drain = asyncio.Event()
        self._companions: list[asyncio.Future[object]] = []
        self._working: asyncio.Task[None]
        self.is_serving = False

    async def run(self, handlers: dict[int, Callable[[], None]]) -> None:
        self._working = working = asyncio.create_task(self._work())
        for number, handler in handlers.items():
            asyncio.get_running_loop().add_signal_handler(number, handler)
        await asyncio.wait([working])
        for companion in self._companions:
            companion.cancel()
        if not working.cancelled():
            working.result()
        elif self._drain.is_set():
            raise DrainFailed(
                "stopped without draining. Nothing is lost: a restart reads those records again."
            )

    def on_stop(self) -> None:
        if self._drain.is_set() or not self._companions:  # Asked twice, or connecting and so holding nothing.
            self._working.cancel()
        else:
            log.info("draining; signal again to exit at once")
            self._drain.set()

    async def _work(self) -> None:
        async with self._service:
            if self._beside is not None:
                self._start_background(self._beside())
            waiting, asking = (
                self._start_background(self._service.wait()),
                self._start_background(self._drain.wait()),
            )
            self.is_serving = True
            await asyncio.wait([waiting, asking], return_when=asyncio.FIRST_COMPLETED)
            self.is_serving = False
            if not waiting.cancel():
                waiting.result()

    def _start_background(self, work: Awaitable[object]) -> asyncio.Future[object]:
        self._companions.append(companion := asyncio.ensure_future(work))
        return companion
