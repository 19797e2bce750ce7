"""The two sink contracts, as tests.

Subclass `SinkConformance` under a name that pytest collects, and give it a `destination` fixture that returns
a `Destination` with nothing in it.
"""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from typing import Any

from headrace import Chunk, Ingest, Service, Sink, StagedSink, Unavailable
from headrace.ingest import Plan, plan_of
from headrace.pipeline.publisher import Publisher

from .audit import audit
from .conformance import blocking
from .memory import MemoryBroker

_TOPIC, _PARTITION = "events", "events-0"


@dataclass(frozen=True)
class Destination:
    """`sink` is a URL or an object. `rows` returns what a reader sees there, as dicts with the records'
    fields.

    Each record has an integer `id` and a text `note`. `options` are further keywords of `Ingest`.
    """

    sink: str | Sink
    rows: Callable[[], Iterable[Mapping[str, Any]]]
    metastore: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


class _Killed(BaseException):
    """Nothing catches it, so the pipeline stops where it is. Only its transaction is rolled back."""


def _kill() -> None:
    raise _Killed


def _record(number: int) -> dict[str, Any]:
    return {"id": number, "note": f"é'{number}"}


def _once(owner: object, method: str, act: Callable[[], object], *, before: bool) -> None:
    """Act just before, or just after, the next call of a method."""
    original = getattr(owner, method)

    def interrupted(*arguments: Any, **keywords: Any) -> Any:
        setattr(owner, method, original)
        if before:
            act()
        result = original(*arguments, **keywords)
        if not before:
            act()
        return result

    setattr(owner, method, interrupted)


class _Pipeline:
    """The calls that a pipeline makes, without its reader and its clock."""

    def __init__(self, plan: Plan, name: str, cleanup: ExitStack) -> None:
        self.metastore = cleanup.enter_context(closing(plan.metastore(name)))
        self.writer = cleanup.enter_context(closing(plan.open_writer(self.metastore)))
        self.sink = self.writer.sink
        self._publisher = Publisher(plan.name, self.metastore, self.writer, ordered=True)
        self._publisher.restart()

    def publish(self, stop: int) -> None:
        """Store the records below `stop`, as a reader that repeats them all would have it."""
        payloads = [json.dumps(_record(number)).encode() for number in range(stop)]
        chunks = [
            Chunk(topic=_TOPIC, partition=_PARTITION, positions=Chunk.consecutive(0, stop), payloads=payloads)
        ]
        if self.writer.hold_s:
            self._publisher.hold(chunks)
        with suppress(Unavailable):  # A zombie is told to try again.
            self._publisher.publish(chunks)
        self._publisher.publish(chunks)
        self.writer.finish_commits()

    def let_others_seem_dead(self) -> None:
        with self.metastore.database.transaction():
            self.metastore.database.run("UPDATE headrace_staged_files SET at = at - 60")


class _Bench:
    def __init__(self, destination: Destination, broker: MemoryBroker, cleanup: ExitStack) -> None:
        self._destination, self.broker, self._cleanup = destination, broker, cleanup
        self._count = 0

    def ingest(self, **options: Any) -> Ingest:
        destination, source = self._destination, self.broker.url(_TOPIC)
        options = {"name": _TOPIC, "metastore": destination.metastore, **destination.options, **options}
        return Ingest(source, destination.sink, **options)

    async def catch_up(self, **options: Any) -> None:
        async with Service([self.ingest(until_caught_up=True, **options)]) as service:
            await service.wait()

    def pipeline(self) -> _Pipeline:
        self._count += 1
        return _Pipeline(plan_of(self.ingest()), f"pipeline-{self._count}", self._cleanup)

    def steps(self) -> list[tuple[str, bool]]:
        """Each method of the sink that a publish calls, and whether to stop before it or after it."""
        methods = ("stage", "commit") if isinstance(plan_of(self.ingest()).sink, StagedSink) else ("write",)
        return [(method, before) for method in methods for before in (True, False)]

    def assert_holds(self, count: int, *, or_fewer: bool = False) -> None:
        rows = [{"id": row["id"], "note": row["note"]} for row in self._destination.rows()]
        sent = list(map(_record, range(count)))
        (audit([], rows, unknown=sent) if or_fewer else audit(sent, rows)).check()


@asynccontextmanager
async def _bench(destination: Destination) -> AsyncIterator[_Bench]:
    with MemoryBroker() as broker, ExitStack() as cleanup:
        broker.create_topic(_TOPIC, partitions=4)
        bench = _Bench(destination, broker, cleanup)
        await bench.catch_up()
        yield bench


class SinkConformance:
    @blocking
    async def test_several_pipelines_and_a_restart_store_each_record_once(
        self, destination: Destination
    ) -> None:
        async with _bench(destination) as bench:
            for first in (0, 1000):
                records = map(_record, range(first, first + 1000))
                bench.broker.produce(_TOPIC, [b"not JSON", *(json.dumps(each).encode() for each in records)])
                await bench.catch_up(pipelines=3, batch_size="16KiB")
                bench.assert_holds(first + 1000)

    @blocking
    async def test_a_kill_between_any_two_steps_loses_and_doubles_nothing(
        self, destination: Destination
    ) -> None:
        async with _bench(destination) as bench:
            bench.pipeline().publish(published := 10)
            for method, before in bench.steps():
                victim = bench.pipeline()
                victim.sink.can_stream = lambda: False  # type: ignore[attr-defined]
                _once(victim.sink, method, _kill, before=before)
                try:
                    victim.publish(published + 10)
                except _Killed:
                    bench.assert_holds(published + 10 * (method == "commit"), or_fewer=True)
                else:
                    raise AssertionError(f"a publish did not call {method}")
                (heir := bench.pipeline()).let_others_seem_dead()
                heir.publish(published := published + 15)
                bench.assert_holds(published)

    @blocking
    async def test_a_zombie_that_wakes_at_any_step_does_no_harm(self, destination: Destination) -> None:
        async with _bench(destination) as bench:
            bench.pipeline().publish(published := 10)
            # Inside a transaction, a zombie only makes the others wait.
            for method, before in [
                ("prepare", False),
                *(step for step in bench.steps() if step[0] != "write"),
            ]:
                for overtaken_by in (5, 15):
                    zombie, other = bench.pipeline(), bench.pipeline()

                    def sleep(other: _Pipeline = other, stop: int = published + overtaken_by) -> None:
                        other.let_others_seem_dead()
                        other.writer.finish_commits()
                        other.publish(stop)

                    _once(zombie.writer if method == "prepare" else zombie.sink, method, sleep, before=before)
                    zombie.publish(published + 10)
                    bench.assert_holds(published := published + max(overtaken_by, 10))

    @blocking
    async def test_discarding_a_stage_that_was_never_written_does_nothing(
        self, destination: Destination
    ) -> None:
        async with _bench(destination) as bench:
            (pipeline := bench.pipeline()).publish(10)
            if isinstance(pipeline.sink, StagedSink):
                pipeline.sink.discard("20260131T090000000000Z-000000000000")
            bench.assert_holds(10)
