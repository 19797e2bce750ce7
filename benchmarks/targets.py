"""The project's targets, each judged from saved results."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from benchmarks.markdown import HEADRACE, NAMES, PURE, grouped, per_cpu_s, per_wall_s, ranked, route
from benchmarks.results import Idle, Latency, Restart, Run, Saved

R = TypeVar("R")
_MOST_MB = {"postgres": 250, "parquet": 400}
_RATES = (per_cpu_s, per_wall_s)
_LEADS = {
    ("kafka", "postgres"): 3,
    ("kafka", "parquet"): 2,
    ("pulsar", "postgres"): 2,
    ("nats", "postgres"): 2,
}
# Without a lead of its own, a shape has that of its route.
_SHAPES = {
    "shape-nested": ("nested", None),
    "shape-small": ("100 bytes", None),
    "shape-large": ("10 KB", 1.25),
    "shape-avro": ("Avro", 3),
}


class Verdict(NamedTuple):
    subject: str
    target: str
    figure: str
    # None if it was not measured.
    met: bool | None


class Lead(NamedTuple):
    """Headrace's median rate over that of the fastest rival."""

    ratio: float
    rival: str


class Speed(NamedTuple):
    """A race, with None for what was not measured.

    `pure` is the ratio a CPU second without the kernel, and `started` that less each one's start-up.
    """

    subject: str
    least: float
    cpu: Lead | None
    wall: Lead | None
    pure: float | None
    started: float | None


def found(saved: Mapping[str, Saved], kind: type[R], *starts: str) -> list[R]:
    """The results of one kind, from the parts whose names start with any of `starts`."""
    parts = (part for name, part in saved.items() if name.startswith(starts))
    return [result for part in parts for result in part.results if isinstance(result, kind)]


def on_route(saved: Mapping[str, Saved], broker: str, sink: str) -> dict[str, list[Run]]:
    return ranked(found(saved, Run, f"race-{broker}-{sink}", f"others-{broker}-{sink}"))


def _races(saved: Mapping[str, Saved]) -> Iterator[tuple[str, dict[str, list[Run]], float]]:
    """Each race's title, its contenders' runs, and the lead that Headrace is to have."""

    def is_whole(part: str) -> bool:  # A rival that failed is not thereby beaten.
        return part in saved and not saved[part].failures

    for (broker, sink), least in _LEADS.items():
        field = on_route(saved, broker, sink) if is_whole(f"race-{broker}-{sink}") else {}
        yield route(broker, sink), field, least
    for part, (shape, lead) in _SHAPES.items():
        for sink in _MOST_MB:
            runs = [run for run in found(saved, Run, part) if run.sink == sink and is_whole(part)]
            yield f"{route('kafka', sink)}, {shape}", ranked(runs), lead or _LEADS["kafka", sink]


def speeds(saved: Mapping[str, Saved]) -> Iterator[Speed]:
    for subject, field, least in _races(saved):
        rivals = [name for name in field if name not in (HEADRACE, PURE)]
        cpu, wall = ({name: rate(runs).median for name, runs in field.items()} for rate in _RATES)
        if HEADRACE not in field or not rivals:
            yield Speed(subject, least, None, None, None, None)
            continue
        by_cpu, by_wall = (max(rivals, key=rates.__getitem__) for rates in (cpu, wall))
        yield Speed(
            subject,
            least,
            Lead(cpu[HEADRACE] / cpu[by_cpu], by_cpu),
            Lead(wall[HEADRACE] / wall[by_wall], by_wall),
            cpu[PURE] / cpu[by_cpu] if PURE in cpu else None,
            _after_start(found(saved, Run, "start"), field, rivals),
        )


def _after_start(
    starts: Sequence[Run], field: Mapping[str, Sequence[Run]], rivals: Sequence[str]
) -> float | None:
    rates = {}
    for name in (HEADRACE, *rivals):
        first = field[name][0]
        if own := [
            r.cpu_s for r in starts if (r.broker, r.sink, r.contender) == (first.broker, first.sink, name)
        ]:
            rates[name] = median(run.stored / (run.cpu_s - median(own)) for run in field[name])
    ours = rates.pop(HEADRACE, None)
    return ours / max(rates.values()) if ours and rates else None


def verdicts(saved: Mapping[str, Saved]) -> Iterator[Verdict]:
    """Of the targets that are no race."""
    for sink, most_mb in _MOST_MB.items():
        ours = [r for r in found(saved, Run, "race", "shape") if (r.contender, r.sink) == (HEADRACE, sink)]
        peak_mb = max((run.largest_bytes for run in ours), default=0) / 1e6
        outcome = f"{peak_mb:.0f} MB", peak_mb < most_mb if ours else None
        yield Verdict(f"every race into {NAMES[sink]}", f"under {most_mb} MB a pipeline", *outcome)

    outcome = _second_pipeline(ranked(found(saved, Run, "pipelines")), 1.8)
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


def _second_pipeline(field: Mapping[str, Sequence[Run]], least: float) -> tuple[str, bool | None]:
    if len(field) != 2:
        return "", None
    ratio = per_wall_s(field["2 pipelines"]).median / per_wall_s(field["1 pipeline"]).median
    return f"{ratio:.2f}", ratio >= least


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
