"""The project's targets, each judged from saved results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from benchmarks.markdown import HEADRACE, NAMES, grouped, per_cpu_s, per_wall_s, ranked, route
from benchmarks.results import Idle, Latency, Restart, Run, Saved, Spread

R = TypeVar("R")
_MOST_MB = {"postgres": 250, "parquet": 400}


class Verdict(NamedTuple):
    subject: str
    target: str
    figure: str
    # None if it was not measured.
    met: bool | None


def found(saved: Mapping[str, Saved], kind: type[R], *starts: str) -> list[R]:
    """The results of one kind, from the parts whose names start with any of `starts`."""
    parts = (part for name, part in saved.items() if name.startswith(starts))
    return [result for part in parts for result in part.results if isinstance(result, kind)]


def on_route(saved: Mapping[str, Saved], broker: str, sink: str) -> dict[str, list[Run]]:
    return ranked(found(saved, Run, f"race-{broker}-{sink}", f"others-{broker}-{sink}"))


def verdicts(saved: Mapping[str, Saved]) -> Iterator[Verdict]:
    fastest, loop = "the fastest rival", "hand-written loop"
    for broker, sink, least, rival, rate, target in [
        ("kafka", "postgres", 1.25, None, per_cpu_s, f"1.25 times {fastest}, a CPU second"),
        ("kafka", "postgres", 1, None, per_wall_s, "not behind any rival, a wall second"),
        ("kafka", "parquet", 1.25, None, per_cpu_s, f"1.25 times {fastest}, a CPU second"),
        ("pulsar", "postgres", 1, loop, per_cpu_s, f"level with the {loop}, a CPU second"),
        ("nats", "postgres", 1.5, "Pathway", per_cpu_s, "1.5 times Pathway, a CPU second"),
        ("nats", "postgres", 1, None, per_cpu_s, "not behind any rival, a CPU second"),
    ]:
        # A rival that failed is not thereby beaten.
        race = saved.get(f"race-{broker}-{sink}")
        field = on_route(saved, broker, sink) if race and not race.failures else {}
        yield Verdict(route(broker, sink), target, *_ratio(field, HEADRACE, rival, rate, least))

    pipelines = ranked(found(saved, Run, "pipelines"))
    outcome = _ratio(pipelines, "2 pipelines", "1 pipeline", per_wall_s, 1.8)
    yield Verdict("a second pipeline", "1.8 times one, a wall second, with a CPU-heavy transform", *outcome)

    p99_ms = {one.broker: one.p99_s * 1000 for one in found(saved, Latency, "latency")}
    yield Verdict("1,000 records a second", "p99 from send to row under 250 ms", *_under(p99_ms, 250, ".0f"))
    idle = found(saved, Idle, "idle")
    share = {one.broker: 100 * one.cpu_s / one.wall_s for one in idle}
    yield Verdict("idle", "under 2% of a core", *_under(share, 2, ".1f"))
    writes = {one.broker: one.other_writes for one in idle}
    yield Verdict("idle", "no metastore writes but heartbeats", *_under(writes, 1, "d"))

    for part, subject in (("backlog", "ten times the backlog"), ("partitions", "256 partitions")):
        for sink, most_mb in _MOST_MB.items():
            runs = [run for run in found(saved, Run, part) if run.sink == sink]
            target = f"throughput within 20%, and under {most_mb} MB a pipeline"
            yield Verdict(f"{subject}, {NAMES[sink]}", target, *_scaled(runs, most_mb))

    restarts = found(saved, Restart, "restart")
    slowest = {one.broker: max(one.everything_s) for one in restarts}
    yield Verdict("kill -9 of everything", "a new row within 8 s", *_under(slowest, 8, ".1f"))
    slowest = {one.broker: max(one.pipeline_s) for one in restarts}
    yield Verdict("kill -9 of a pipeline", "a new row within 3 s", *_under(slowest, 3, ".1f"))


def _ratio(
    field: Mapping[str, Sequence[Run]],
    ours: str,
    theirs: str | None,
    rate: Callable[[Sequence[Run]], Spread],
    least: float,
) -> tuple[str, bool | None]:
    """Compare medians. With no rival named, the fastest one counts."""
    rivals = {
        name: rate(runs).median for name, runs in field.items() if name != ours and theirs in (None, name)
    }
    if ours not in field or not rivals:
        return "", None
    best = max(rivals, key=rivals.__getitem__)
    ratio = rate(field[ours]).median / rivals[best]
    return f"{ratio:.2f}" + ("" if theirs else f" ({best})"), ratio >= least


def _under(by_broker: Mapping[str, float], limit: float, form: str) -> tuple[str, bool | None]:
    figure = ", ".join(f"{NAMES[broker]} {value:{form}}" for broker, value in by_broker.items())
    return figure, max(by_broker.values()) < limit if by_broker else None


def _scaled(runs: Sequence[Run], most_mb: int) -> tuple[str, bool | None]:
    sizes = grouped(runs, lambda run: (run.backlog, run.partitions))
    if len(sizes) != 2:
        return "", None
    usual, large = sizes[min(sizes)], sizes[max(sizes)]
    cpu, wall = (rate(large).median / rate(usual).median for rate in (per_cpu_s, per_wall_s))
    peak_mb = max(run.largest_bytes for run in large) / 1e6
    figure = f"{cpu:.2f} a CPU second, {wall:.2f} a wall second, {peak_mb:.0f} MB"
    return figure, min(cpu, wall) >= 0.8 and peak_mb < most_mb
