"""Simulated pipelines between a topic and a sink, one second at a time."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from headrace.scaling.decision import Decision
from headrace.scaling.observation import Phase, PipelineView, Work

from .model import Model
from .topic import Topic, share_out

# As in a real pipeline: a full batch takes this long to publish, and a drain publishes two.
_FULL_BATCH_S = 2.5
_DRAIN_S = 2 * _FULL_BATCH_S
# From a record's arrival to its commit, when the pipeline keeps up.
_IN_FLIGHT_S = 0.15


@dataclass(slots=True, eq=False)
class _Pipeline:
    name: str
    runner: str
    age_s: int = 0
    phase: Phase = Phase.STARTING
    leaves_at_s: float = math.inf
    partitions: Sequence[int] = ()
    weight: float = 0.0
    busy_s: float = 0.0
    published: float = 0.0
    # Read, and not counted until its batch is published.
    in_batch: float = 0.0
    batch_s: float = 0.0
    record_age_s: float = 0.0

    def view(self, record_bytes: int) -> PipelineView:
        work = Work(self.age_s, self.busy_s, self.published, self.published * record_bytes, self.record_age_s)
        return PipelineView(self.name, self.phase, self.age_s, work)


class Deployment:
    """Every change of members pauses all of them, as on Kafka."""

    def __init__(self, model: Model) -> None:
        self.topic = Topic(model.weights())
        self.pipelines: list[_Pipeline] = []
        self._model = model
        self._random = Random(f"pipelines {model.seed}")
        self._names = map(str, itertools.count())
        self._members: list[_Pipeline] = []
        self._now_s = 0
        self._paused_until_s = 0.0

    def lag(self) -> float:
        unpublished = sum(pipeline.in_batch for pipeline in self.pipelines)
        return sum(self.topic.backlog.values()) + unpublished + _IN_FLIGHT_S * self.topic.arriving

    def lags(self) -> Mapping[str, float] | None:
        if self._model.placement is None or not self._model.counts_lag:
            return None
        return {str(partition): lag for partition, lag in self.topic.backlog.items()}

    def views(self, runner: str) -> list[PipelineView]:
        return [each.view(self._model.record_bytes) for each in self.pipelines if each.runner == runner]

    def carry_out(self, runner: str, decision: Decision) -> None:
        running = [
            each for each in self.pipelines if each.runner == runner and each.phase is not Phase.DRAINING
        ]
        staying = [each for each in running if each.name not in decision.drain][: decision.readers]
        if len(staying) < len(running):
            for pipeline in set(running).difference(staying):
                pipeline.phase = Phase.DRAINING
                pipeline.leaves_at_s = self._now_s + (_DRAIN_S if pipeline.in_batch else 1)
        self.pipelines += [
            _Pipeline(next(self._names), runner) for _ in range(decision.readers - len(staying))
        ]

    def run_second(self, arriving: float) -> None:
        self._now_s += 1
        self._change_members()
        model, topic, members = self._model, self.topic, self._members
        topic.arrive(arriving)
        if not members:
            topic.read(range(model.partitions), 1.0, 0.0)
            return
        awake = min(max(self._now_s - self._paused_until_s, 0.0), 1.0)
        speeds = [model.pipeline_rate * max(self._random.gauss(1, model.noise), 0.1) for _ in members]
        waiting = [topic.waiting(each.partitions, each.weight) for each in members]
        wants = [
            min(records, speed * awake) if each.phase is Phase.READING else 0.0
            for each, records, speed in zip(members, waiting, speeds, strict=True)
        ]
        taken = share_out(model.sink_rate, wants) if model.sink_rate else wants
        for pipeline, speed, had, records in zip(members, speeds, waiting, taken, strict=True):
            age_s = topic.read(pipeline.partitions, pipeline.weight, records)
            # One that leaves records waiting was busy throughout, if only with waiting for the sink.
            is_behind = records < had
            busy_s = awake if is_behind else min(records / speed + model.overhead * (records > 0), 1.0)
            pipeline.busy_s += busy_s
            pipeline.in_batch += records
            pipeline.batch_s += busy_s
            pipeline.record_age_s += 1
            if not is_behind or pipeline.batch_s >= _FULL_BATCH_S or pipeline.phase is Phase.DRAINING:
                pipeline.published += pipeline.in_batch
                pipeline.in_batch, pipeline.batch_s = 0.0, pipeline.batch_s % _FULL_BATCH_S * is_behind
                pipeline.record_age_s = age_s + _IN_FLIGHT_S * (records > 0)

    def _change_members(self) -> None:
        self.pipelines = [each for each in self.pipelines if self._now_s <= each.leaves_at_s]
        for pipeline in self.pipelines:
            pipeline.age_s += 1
            if pipeline.phase is Phase.STARTING and pipeline.age_s > self._model.startup_s:
                pipeline.phase = Phase.READING
        members = [each for each in self.pipelines if each.phase is Phase.READING or each in self._members]
        if members != self._members:
            self._members = members
            self._paused_until_s = self._now_s - 1 + self._model.rebalance_s
            place, owned = self._model.placement, {each.name: each.partitions for each in members}
            placed = place(dict(enumerate(self.topic.weights)), owned) if place and members else None
            for index, pipeline in enumerate(members):
                in_turn = range(index, self._model.partitions, len(members))
                pipeline.partitions = placed[pipeline.name] if placed else in_turn
                pipeline.weight = sum(self.topic.weights[partition] for partition in pipeline.partitions)
