"""A controller among pipelines that do exactly what a test says, with no model behind them."""

import itertools

from benchmarks.scaling.cases import controller
from headrace.scaling import Observation, Phase, PipelineView, Work

MIB = 1 << 20


class Bench:
    """Rates are for all pipelines together, and `busy` is each one's share of the time."""

    def __init__(self, least=1, most=32, *, partitions=None, drain_s=0, **options):
        self.controller = controller(least, most, "b", **options)
        self.partitions, self.peers, self.drain_s = partitions, (), drain_s
        self.now_s, self.lag, self.pipelines, self.decisions = 0, 0, {}, []
        self.has_work = None
        self.room = None  # How many pipelines the cluster can run.
        self._names, self._gone_at_s = map(str, itertools.count()), {}

    @property
    def resizes(self):
        return [
            (each.current, each.target, "|".join(each.reasons)) for each in self.decisions if each.is_resize
        ]

    @property
    def reason(self):
        return "|".join(self.decisions[-1].reasons)

    @property
    def running(self):
        return [name for name, each in self.pipelines.items() if each.phase is not Phase.DRAINING]

    @property
    def waiting(self):
        return [name for name, each in self.pipelines.items() if each.phase is Phase.WAITING]

    def set_phase(self, name, phase):
        self.pipelines[name] = self.pipelines[name]._replace(phase=phase)

    def run(self, seconds, *, until_resized=False, **load):
        for _ in range(seconds):
            self._pass_second(**load)
            seen = Observation(
                self.now_s,
                list(self.pipelines.values()),
                self.lag,
                self.partitions,
                self.peers,
                self.has_work,
            )
            self.decisions.append(decision := self.controller.decide(seen))
            self._carry_out(decision)
            if until_resized and decision.is_resize:
                break
        return decision

    def serve(self, seconds, input_per_s, *, sink_per_s=1e9, **how):
        """With pipelines that can each publish 1,000 records a second."""
        for _ in range(seconds):
            able = 1000 * max(len(self.running) - len(self.waiting), 1)
            done = min(able, sink_per_s, input_per_s + self.lag)
            busy = 1 if done < input_per_s + self.lag else done / able
            decision = self.run(1, records_per_s=done, busy=busy, lag_per_s=input_per_s - done)
            if how.get("until_resized") and decision.is_resize:
                break
        return decision

    def _pass_second(self, records_per_s=0, bytes_per_s=0, busy=0, lag_per_s=0):
        self.now_s += 1
        if self.lag is not None:
            self.lag += lag_per_s
        count = len(self.running) - len(self.waiting)
        for name, each in list(self.pipelines.items()):
            if each.phase is Phase.DRAINING and self.now_s > self._gone_at_s[name]:
                del self.pipelines[name]
            elif each.phase in (Phase.STARTING, Phase.READING):
                gains = (1, busy, records_per_s / count, bytes_per_s / count)
                work = Work(*(total + gain for total, gain in zip(each.work, gains, strict=False)))
                self.pipelines[name] = PipelineView(name, Phase.READING, each.age_s + 1, work)

    def _carry_out(self, decision):
        running = sorted(self.running, key=self.waiting.__contains__)
        staying = [name for name in running if name not in decision.drain][: decision.readers]
        for name in set(self.running) - set(staying):
            self.set_phase(name, Phase.DRAINING)
            self._gone_at_s[name] = self.now_s + self.drain_s
        for name in itertools.islice(self._names, decision.readers - len(staying)):
            self.pipelines[name] = PipelineView(name, Phase.WAITING, 0, Work())
        for name in self.waiting:
            if self.room is None or len(self.pipelines) - len(self.waiting) < self.room:
                self.set_phase(name, Phase.STARTING)


def at_count(count, **options):
    """A bench that has grown to `count`, with a capacity of 5 MiB a second."""
    bench = Bench(pipeline_capacity="5MiB", **options)
    assert bench.run(60, bytes_per_s=4 * count * MIB, until_resized=True).target == count
    bench.decisions.clear()
    return bench
