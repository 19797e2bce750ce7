"""The parts of the benchmark, the most important first and the slow rivals last."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks import live
from benchmarks.clients import client_alone
from benchmarks.contenders import HEADRACE, LOOP, MQ_BRIDGE, PURE, ROUTES, Contender, Headrace
from benchmarks.kills import after_kills
from benchmarks.results import Result
from benchmarks.running import Failed
from benchmarks.stage import BROKERS, PARTITIONS, Stage, say
from benchmarks.throughput import Entry, in_turns
from benchmarks.workload import AVRO, HUGE, LARGE, NESTED, SMALL, Shape, Workload

_SINKS = ("postgres", "parquet")
MANY_PARTITIONS = 256
_FEW_RECORDS, _LEAST_STARTS = 1000, 3
# How the names start of the parts that the speed targets need.
BRIEF = ("start", "race", "latency", "shape")

Outcomes = Iterator[Result | Failed]


@dataclass(frozen=True)
class Plan:
    stage: Stage
    # Every backlog is a multiple or a share of this.
    records: int
    runs: int
    cut_off_s: float
    watch_s: float

    def turns(self, entries: Sequence[Entry]) -> Outcomes:
        return in_turns(self.stage, entries, self.runs, self.cut_off_s)


def _starts(plan: Plan) -> Outcomes:
    entries = [
        Entry(contender, broker, sink, Workload(_FEW_RECORDS))
        for (broker, sink), (near, _) in ROUTES.items()
        for contender in list[Contender]([HEADRACE, *near])
    ]
    return in_turns(plan.stage, entries, max(plan.runs, _LEAST_STARTS), plan.cut_off_s)


def _warm_up(plan: Plan, broker: str, workload: Workload) -> Outcomes:
    """Or whoever goes first would pay for a cold JVM and a cold page cache."""
    if LOOP in ROUTES[broker, "postgres"][0]:
        client_alone(plan.stage, broker, workload)
        yield client_alone(plan.stage, broker, workload)


def _race(broker: str, sink: str, plan: Plan) -> Outcomes:
    field: list[Contender] = [HEADRACE, PURE, *ROUTES[broker, sink][0]]
    yield from _warm_up(plan, broker, workload := Workload(plan.records))
    yield from plan.turns([Entry(contender, broker, sink, workload) for contender in field])


def _others(broker: str, sink: str, plan: Plan) -> Outcomes:
    return plan.turns(
        [Entry(rival, broker, sink, Workload(plan.records)) for rival in ROUTES[broker, sink][1]]
    )


def _shape(shape: Shape, share: int, plan: Plan) -> Outcomes:
    workload = Workload(max(plan.records // share, PARTITIONS), shape)
    field: list[Contender] = [HEADRACE, PURE, *([] if shape.is_avro else [MQ_BRIDGE]), LOOP]
    for sink in _SINKS:
        yield from _warm_up(plan, "kafka", workload)
        yield from plan.turns([Entry(contender, "kafka", sink, workload) for contender in field])


def _huge(plan: Plan) -> Outcomes:
    workload = Workload(max(plan.records // 5000, PARTITIONS), HUGE)
    return plan.turns([Entry(contender, "kafka", "postgres", workload) for contender in (HEADRACE, LOOP)])


def _pipelines(plan: Plan) -> Outcomes:
    workload = Workload(max(plan.records // 50, PARTITIONS))
    heavy = ("--transform", "benchmarks.heavy:churn")
    field = [Headrace("1 pipeline", heavy), Headrace("2 pipelines", (*heavy, "--pipelines", "2"))]
    return plan.turns([Entry(contender, "kafka", "postgres", workload) for contender in field])


def _partitions(broker: str, sinks: Sequence[str], plan: Plan) -> Outcomes:
    workload, counts = Workload(plan.records), (PARTITIONS, MANY_PARTITIONS)
    return plan.turns([Entry(HEADRACE, broker, sink, workload, count) for sink in sinks for count in counts])


def _backlog(plan: Plan) -> Outcomes:
    # One run each: the large one is as long as ten.
    counts = (plan.records, 10 * plan.records)
    entries = [Entry(HEADRACE, "kafka", sink, Workload(count)) for sink in _SINKS for count in counts]
    return in_turns(plan.stage, entries, 1, plan.cut_off_s)


def _each_broker(measure: Callable[[Plan, str], Result], plan: Plan) -> Outcomes:
    for broker in BROKERS:
        yield (outcome := _attempt(partial(measure, plan, broker)))
        if not isinstance(outcome, Failed):
            say(str(outcome))


def _kills(broker: str, sink: str, plan: Plan) -> Outcomes:
    near, others = ROUTES[broker, sink]
    field: list[Contender] = [HEADRACE, *near, *others]
    if sink == "parquet":
        field.remove(LOOP)  # It writes one file, which a kill leaves unreadable.
    workload = Workload(plan.records * 3 // 10)
    for contender in field:
        yield _attempt(partial(after_kills, plan.stage, contender, broker, sink, workload))


def _attempt(measure: Callable[[], Result]) -> Result | Failed:
    try:
        return measure()
    except Failed as failure:
        return failure


PARTS: dict[str, Callable[[Plan], Outcomes]] = {
    "start": _starts,
    **{f"race-{broker}-{sink}": partial(_race, broker, sink) for broker, sink in ROUTES},
    "latency": partial(_each_broker, lambda plan, broker: live.latency(plan.stage, broker, plan.watch_s)),
    "idle": partial(_each_broker, lambda plan, broker: live.idle(plan.stage, broker, plan.watch_s)),
    "restart": partial(_each_broker, lambda plan, broker: live.restart(plan.stage, broker, plan.runs)),
    "pipelines": _pipelines,
    "partitions": partial(_partitions, "kafka", _SINKS),
    "backlog": _backlog,
    "shape-small": partial(_shape, SMALL, 1),
    "shape-nested": partial(_shape, NESTED, 1),
    "shape-large": partial(_shape, LARGE, 20),
    "shape-avro": partial(_shape, AVRO, 2),
    "shape-huge": _huge,
    **{
        f"others-{broker}-{sink}": partial(_others, broker, sink)
        for (broker, sink), (_, rest) in ROUTES.items()
        if rest
    },
    **{f"kills-{broker}-{sink}": partial(_kills, broker, sink) for broker, sink in ROUTES},
}
