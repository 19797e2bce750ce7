"""Replacing pipelines that have reached their lifetime, a few at a time, in two phases as in Druid.

When the first expires, all that are running become old. While any of them reads, the count stays in force
and a lower one is only pending: replacements take the room that the old leave, but no more of it than the
pending count. Every wave takes at least one old pipeline, so a rollover ends if drains and starts do.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .observation import Phase, PipelineView

_NOT_OLD = (Phase.WAITING, Phase.DRAINING)


class Wave(NamedTuple):
    drain: tuple[str, ...]
    # How many should be reading afterwards, old and new together.
    readers: int


class Rollover:
    def __init__(self, pipelines: Sequence[PipelineView], *, max_stops: int, pending: int) -> None:
        self._old = {pipeline.name for pipeline in pipelines if pipeline.phase not in _NOT_OLD}
        self._max_stops = max_stops
        self._readers = len(self._old)
        self.pending = pending

    @staticmethod
    def is_due(pipelines: Sequence[PipelineView], lifetime_s: float) -> bool:
        return any(each.age_s >= lifetime_s and each.phase is not Phase.DRAINING for each in pipelines)

    def is_over(self, pipelines: Sequence[PipelineView]) -> bool:
        """No old pipeline is reading, though some may still be publishing."""
        return not any(each.name in self._old and each.phase is not Phase.DRAINING for each in pipelines)

    def next_wave(self, pipelines: Sequence[PipelineView], count: int) -> Wave:
        running = [pipeline for pipeline in pipelines if pipeline.phase is not Phase.DRAINING]
        # One that was starting when the rollover began may have turned out to have no node.
        self._old -= {pipeline.name for pipeline in running if pipeline.phase is Phase.WAITING}
        old = [pipeline.name for pipeline in running if pipeline.name in self._old]
        new = [pipeline for pipeline in running if pipeline.name not in self._old]
        stops = 0
        # So that ingestion does not pause, a wave waits for the last one's replacements and leaves a reader.
        # It does not wait for a node, which may never come.
        reading = sum(pipeline.phase is Phase.READING for pipeline in new)
        waiting = sum(pipeline.phase is Phase.WAITING for pipeline in new)
        if len(running) >= self._readers and reading + waiting == len(new):
            budget = self._max_stops - (len(pipelines) - len(running))
            stops = max(min(budget, len(old), max(len(old) + reading - 1, 1)), 0)
        staying = len(old) - stops
        self._readers = staying + max(min(self.pending, count - staying), len(new))
        return Wave(tuple(old[:stops]), self._readers)
