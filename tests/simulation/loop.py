"""An event loop whose clock jumps to the next timer, and the processes that share it."""

import asyncio
import heapq
import itertools
import math
from collections import deque
from contextvars import ContextVar, copy_context

# Timers fall due on this grid, so that a time-out often meets an answer in the same turn.
TICK_S = 1 / 128
_MOST_STEPS = 200_000

PROCESS = ContextVar("process")


class Failure(Exception):
    """The product broke a promise."""


class Process:
    """Whatever runs in its context stops while it is frozen, and reaches nobody once it is dead."""

    def __init__(self, name, parent=None):
        self.name = name
        self.parent = parent
        self.children = []
        self.tasks = []
        self.is_dead = self.is_frozen = False
        self.parked = []
        self.context = copy_context()
        self.context.run(PROCESS.set, self)
        if parent:
            parent.children.append(self)

    def spawn(self, coroutine):
        self.tasks.append(task := asyncio.create_task(coroutine, context=self.context.copy()))
        return task

    def thaw(self):
        self.is_frozen = False
        asyncio.get_running_loop().ready.extend(self.parked)
        self.parked.clear()

    def kill(self):
        """Its tasks unwind, so that nothing is left to the garbage collector, but to no effect."""
        self.is_dead = True
        self.thaw()
        for task in self.tasks:
            task.cancel()
        for child in self.children:
            child.kill()


class _Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback = callback
        self.arguments = arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.callback = self.arguments = None


class VirtualLoop(asyncio.AbstractEventLoop):
    """It has no selector, so anything that would do real I/O raises `NotImplementedError`."""

    def __init__(self):
        self.now = 0.0
        self.steps = 0
        self.ready = deque()
        self.failure = None
        self.outside = Process("world")
        self._timers = []
        self._order = itertools.count()

    def run(self, coroutine):
        """Until nothing is left to do. After a failure, everything is cancelled."""
        asyncio._set_running_loop(self)
        try:
            main = self.create_task(coroutine, context=self.outside.context.copy())
            main.add_done_callback(
                lambda _: main.cancelled() or self.fail(main.exception()), context=self.outside.context
            )
            self._turn(until=lambda: self.failure)
            if not main.done():
                self.fail(Failure("everything waits for something else"))
            elif tasks := asyncio.all_tasks(self):
                self.fail(Failure(f"tasks were left behind: {tasks}"))
            if self.failure:
                self._unwind()
        finally:
            asyncio._set_running_loop(None)

    def fail(self, error):
        self.failure = self.failure or error

    def _turn(self, until):
        ready, timers = self.ready, self._timers
        while not until():
            if not ready:
                while timers and timers[0][2].callback is None:
                    heapq.heappop(timers)
                if not timers:
                    return
                self.now = timers[0][0]
                while timers and timers[0][0] == self.now:
                    ready.append(heapq.heappop(timers)[2])
            self.steps += len(ready)
            if self.steps > _MOST_STEPS:
                self.fail(Failure("something spins, or never ends"))
                return
            for _ in range(len(ready)):
                handle = ready.popleft()
                if handle.callback is None:
                    continue
                if (process := handle.context[PROCESS]).is_frozen:
                    process.parked.append(handle)
                else:
                    handle.context.run(handle.callback, *handle.arguments)

    def _unwind(self):
        self.steps = 0
        for task in asyncio.all_tasks(self):
            task.cancel()
        self._turn(until=lambda: False)

    def time(self):
        return self.now

    def call_soon(self, callback, *arguments, context=None):
        self.ready.append(handle := _Handle(callback, arguments, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = _Handle(callback, arguments, context)
        due = max(math.ceil(when / TICK_S) * TICK_S, self.now)
        heapq.heappush(self._timers, (due, next(self._order), handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        return asyncio.Task(coroutine, loop=self, **options)

    def call_exception_handler(self, context):
        self.fail(Failure(f"{context['message']}: {context.get('exception')!r}"))

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False
