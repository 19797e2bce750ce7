"""The supervisor's side of one actor, from asking for a node until the actor is gone."""

import asyncio
import logging
import pickle
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from headrace.executors.base import Listener, Placement
from headrace.executors.channel import Ended, Start
from headrace.executors.relay import Crashed, conclude, log_levels, pack, pass_on
from headrace.pipeline import Assignment
from headrace_checkpoint import ConfigError

from .actor import PipelineActor
from .modules import own_modules
from .threads import on_thread

log = logging.getLogger("headrace")

# Ray does not tell an actor that has no node from one whose process is starting.
_WAITING_AFTER_S = 5.0
_EXIT_TIMEOUT_S = 5.0
# Ray sends an argument of up to 100 kB straight to the actor. A larger one goes through its object store,
# which spills to disk.
_PIECE_BYTES = 64 << 10


async def run_as_actor(assignment: Assignment, drain: asyncio.Event, report: Listener) -> None:
    from ray.exceptions import RayError

    creating = on_thread(partial(_create, assignment))
    try:
        if (node := await _await_node(creating, drain, report)) is None:
            return
        log.info("%s %s: runs on %s", assignment.plan.name, assignment.name, node)
        ended = await _watch_over(creating.result(), assignment, drain, report)
    except RayError as error:
        raise Crashed(f"Ray lost its actor: {_cause(error)}") from error
    finally:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_TIMEOUT_S):
                await asyncio.shield(asyncio.wrap_future(on_thread(partial(_kill, creating))))
    if type(ended.error) is ConfigError:
        # The supervisor has connected with the same settings, so the node is what differs.
        text = f"{str(ended.error).rstrip('.')}. That was on {node}, whose own files and variables count."
        ended = Ended(ConfigError(text), ended.trace)
    conclude(ended)


async def _await_node(creating: Future[Any], drain: asyncio.Event, report: Listener) -> str | None:
    """The node's name, or None if a drain comes first."""
    meeting, draining = asyncio.create_task(_await_actor(creating)), asyncio.create_task(drain.wait())
    waiting = asyncio.get_running_loop().call_later(_WAITING_AFTER_S, report, Placement.WAITING)
    try:
        await asyncio.wait([meeting, draining], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in (meeting, draining, waiting):
            each.cancel()
    if not meeting.done():
        return None
    report(Placement.PLACED)
    return meeting.result()


async def _await_actor(creating: Future[Any]) -> str:
    from ray.exceptions import RayError, RayTaskError

    actor = await asyncio.shield(asyncio.wrap_future(creating))
    remedy = f"Install headrace {_version()} on every node, with the same extras."
    try:
        node, theirs = await actor.introduce.remote()
    except RayError as error:
        if isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False):
            cause = str(error).strip().splitlines()[-1]
            raise ConfigError(f"a Ray node cannot run a pipeline: {cause}. {remedy}") from None
        raise
    if theirs != _version():
        raise ConfigError(f"{node} has headrace {theirs}. {remedy}")
    return str(node)


async def _watch_over(actor: Any, assignment: Assignment, drain: asyncio.Event, report: Listener) -> Ended:
    from ray.exceptions import RayError

    data = await asyncio.wrap_future(on_thread(partial(_start_message, assignment)))
    for offset in range(0, len(data), _PIECE_BYTES):
        await actor.take.remote(data[offset : offset + _PIECE_BYTES])
    await actor.begin.remote()
    asking = asyncio.create_task(_ask_to_drain(actor, drain))
    try:
        ended = await _relay(actor, report)
    finally:
        asking.cancel()
    with suppress(RayError, TimeoutError):
        async with asyncio.timeout(_EXIT_TIMEOUT_S):
            await actor.leave.remote()
    return ended


async def _relay(actor: Any, report: Listener) -> Ended:
    while True:
        for message in await actor.news.remote():
            if isinstance(message, Ended):
                return message
            pass_on(message, report)


async def _ask_to_drain(actor: Any, drain: asyncio.Event) -> None:
    from ray.exceptions import RayError

    await drain.wait()
    with suppress(RayError):  # `_relay` hears of it too.
        await actor.drain.remote()


def _create(assignment: Assignment) -> Any:
    """It is not detached, so Ray ends it with this process. It is not restarted: that is the pool's job."""
    _version()  # Read from disk here, and not on the event loop.
    name = f"headrace {assignment.plan.name} {assignment.name}"
    return _actor_class().options(name=name).remote()


def _kill(creating: Future[Any]) -> None:
    """Return once it is dead. If Ray cannot be told now, it ends the actor when the handle is dropped."""
    import ray

    with suppress(Exception):
        ray.kill(actor := creating.result())
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        while time.monotonic() < deadline:  # Or until this raises, as it does for a dead actor.
            ray.get(actor.drain.remote(), timeout=_EXIT_TIMEOUT_S)


def _start_message(assignment: Assignment) -> bytes:
    return pickle.dumps((own_modules(), Start([], log_levels(), pack(assignment))))


@cache
def _actor_class() -> Any:
    import ray

    # The CPU is what Ray's autoscaler sees as demand. Events would be two a second for each pipeline.
    options = {"num_cpus": 1, "scheduling_strategy": "SPREAD", "max_restarts": 0, "enable_task_events": False}
    return ray.remote(**options)(PipelineActor)


@cache
def _version() -> str:
    return version("headrace")


def _cause(error: Exception) -> str:
    """Ray's text is a page of identifiers, with the cause at its end."""
    return str(error).strip().splitlines()[-1].strip().rstrip(".")[:300]
