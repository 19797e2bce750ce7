"""Publishing to a sink as a pipeline does, with no broker, to measure that part alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from headrace import Chunk
from headrace.ingest import Plan
from headrace.pipeline.publisher import Publisher

_BATCH_RECORDS = 10_000


@contextmanager
def opened(sink: str, **options: Any) -> Iterator[Callable[[Sequence[bytes]], None]]:
    """What publishes payloads to a new ingest. It raises if any becomes a dead letter."""
    plan = Plan("nats://localhost/t", sink, {"name": "t", **options})
    plan.sink.create()
    with closing(plan.metastore("benchmark")) as metastore, closing(plan.open_writer(metastore)) as writer:
        metastore.install()
        metastore.create("t", identity={"destination": plan.sink.label}, topics={"t": ""}, positions={})
        publisher = Publisher("t", metastore, writer, ordered=True)
        publisher.restart()

        def publish(payloads: Sequence[bytes]) -> None:
            first, chunks = publisher.known.floor("t-0") + 1, []
            for start in range(0, len(payloads), _BATCH_RECORDS):
                some: list[bytes | None] = [*payloads[start : start + _BATCH_RECORDS]]
                positions = [(first + start + index,) for index in range(len(some))]
                chunks.append(Chunk(topic="t", partition="t-0", positions=positions, payloads=some))
                (publisher.hold if writer.hold_s else publisher.publish)(chunks[-1:])
            if writer.hold_s:
                publisher.publish([chunks[-1].select([len(chunks[-1]) - 1])])
                writer.finish_commits()
            if publisher.counts.dead_letters:
                raise RuntimeError("a record became a dead letter")

        yield publish
