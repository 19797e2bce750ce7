"""The command's ingests. Unlike in a `Service`, each starts or fails on its own, and they can be reloaded."""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial
from types import TracebackType
from typing import Self

from headrace_checkpoint import HeadraceError

from .executors import find_executor
from .post import Post, Wanted
from .status import Status
from .vitals import Vitals

log = logging.getLogger("headrace")


class Roster:
    """Entering starts them all and does not wait. Leaving drains, and raises if any has failed."""

    def __init__(self, wanted: Iterable[Wanted], *, executor: str) -> None:
        self._initial = wanted
        self._execute = find_executor(executor)
        self._posts: dict[str, Post] = {}
        # Those that were removed, for as long as they drain.
        self._leaving: dict[str, Post] = {}
        self.reload_was_refused = False

    async def __aenter__(self) -> Self:
        self.apply(self._initial)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leaving = {name: post for name, post in self._leaving.items() if post.tasks}
        for post in self._posts.values():
            post.stop()
        # Cancelling a gather cancels its tasks, and waits for them.
        await asyncio.gather(*self._tasks(), return_exceptions=True)
        if error is None:
            self._raise_failures()

    @property
    def is_as_configured(self) -> bool:
        """False while it runs other settings than those of the last reload."""
        return not (self.reload_was_refused or any(p.change_was_refused for p in self._posts.values()))

    def apply(self, wanted: Iterable[Wanted]) -> None:
        """Begin to drain the ingests that are gone, start the new ones, and roll the changed ones over."""
        by_name = {each.plan.name: each for each in wanted}
        self.reload_was_refused = False
        for name in self._posts.keys() - by_name.keys():
            log.info("%s: removed; draining", name)
            self._leaving[name] = self._posts.pop(name)
            self._leaving[name].stop()
        for name, each in by_name.items():
            if post := self._posts.get(name) or self._leaving.pop(name, None):
                post.change(each)
            self._posts[name] = post or Post(each, self._execute, is_alone=partial(self._is_alone, name))
        self._leaving = {name: post for name, post in self._leaving.items() if post.tasks}

    async def wait(self) -> None:
        """Until every ingest has ended."""
        while tasks := self._tasks():
            await asyncio.wait(tasks)

    def vitals(self) -> dict[str, Vitals]:
        return {name: post.vitals() for name, post in self._posts.items()}

    def status(self) -> dict[str, Status]:
        return {name: vitals.status for name, vitals in self.vitals().items()}

    def started(self) -> list[Status]:
        """Of those that got as far as starting pipelines."""
        return [post.vitals().status for post in self._posts.values() if post.has_started]

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for post in (self._posts | self._leaving).values() for task in post.tasks.values()]

    def _is_alone(self, name: str) -> bool:
        return list(self._posts) == [name] and not self._tasks()

    def _raise_failures(self) -> None:
        posts = self._posts | self._leaving
        errors = {name: post.error for name, post in posts.items() if post.error}
        if errors and len(posts) == 1:
            raise next(iter(errors.values()))
        if errors:
            causes = "".join(f"\n{name}: {error}" for name, error in errors.items())
            raise HeadraceError(f"{len(errors)} of {len(posts)} ingests failed.{causes}")
