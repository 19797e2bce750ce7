"""The metastore's thread as a greenlet, so that synchronous code can wait on the virtual clock."""

from collections import deque
from functools import partial

from greenlet import getcurrent, greenlet

from headrace.pipeline.publisher import Rewound

from .loop import PROCESS


def pause(loop, seconds):
    """From a job: let everything else run meanwhile."""
    worker = getcurrent()
    loop.call_later(seconds, worker.switch, context=PROCESS.get().context)
    worker.parent.switch()


class SimulatedThread:
    """It keeps the contract of `MetastoreThread`: one call at a time, and one that has begun goes on."""

    def __init__(self, world, metastore):
        self.metastore = metastore
        self._world = world
        self._loop = world.loop
        self._context = PROCESS.get().context
        self._jobs = deque()
        self._is_idle = True
        self.calls, self.working_ident = 0, None
        self._worker = greenlet(self._serve)
        self._worker.gr_context = self._context.copy()

    async def call(self, function, *arguments, **options):
        future = self._loop.create_future()
        self.post(partial(self._fulfil, future, partial(function, *arguments, **options)))
        return await future

    def post(self, job):
        self._jobs.append(job)
        if self._is_idle:
            self._is_idle = False
            self._loop.call_soon(self._worker.switch, context=self._context)

    async def close(self):
        closed = self._loop.create_future()
        end = partial(self._fulfil, closed, self.metastore.close)
        self.post(end)
        self.post(None)
        timer = self._loop.call_later(1, lambda: closed.done() or closed.set_result(None))
        try:
            await closed
        finally:
            timer.cancel()

    def _fulfil(self, future, call):
        if future.done():
            return
        self.metastore.is_trimming = False
        try:
            result = call()
        except Exception as error:
            if isinstance(error, Rewound):
                self._world.note("rewind")
            if not future.done():
                future.set_exception(error)
        else:
            if self.metastore.is_trimming:
                self._world.note("trim that leaves nothing")
            if not future.done():
                future.set_result(result)
        self.calls += 1

    def _serve(self):
        while True:
            while not self._jobs:
                self._is_idle = True
                self._worker.parent.switch()
            if (job := self._jobs.popleft()) is None:
                return
            job()
