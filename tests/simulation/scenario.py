"""One run: a few seconds dense with faults, then healing, progress, a drain and the audit."""

import asyncio
import itertools
from contextlib import suppress

from headrace.admin.reset import carry_out, plan_reset
from headrace_checkpoint import HeadraceError

from .broker import HIDDEN, TOPIC, Broker
from .database import INGEST, Server
from .judge import Judge, payload_of
from .loop import Process
from .plans import SimulatedPlan
from .runners import Runner

# Longer than every back-off and time-out that a healed fault can leave running.
_RECOVERY_S = 30
_MOST_RUNNERS = 3
_MOST_PARTITIONS = 4


class Scenario:
    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self.server = Server(world)
        self._broker = Broker(world, shared=random.random() < 0.5)
        self._broker.create_topic(TOPIC, partitions=random.randint(1, 3), id="first")
        self._judge = Judge(world, self._broker, self.server)
        self._sink = random.choices(["handler", "holding", "table"], [5, 3, 2])[0]
        # The scaler acts only after some calm, and long time-outs need time to expire.
        self._is_long = random.random() < 0.03
        self._numbers = itertools.count()
        self._runners = []
        self._chores = []

    async def play(self):
        world, random = self._world, self._random
        world.note(f"run on {'a shared stream' if self._broker.shared else 'ordered partitions'}")
        world.note(f"run into a {self._sink} sink")
        faults = [
            fault
            for fault in (
                self._kill_pipeline,
                self._freeze_pipeline,
                self._kill_runner,
                self._freeze_runner,
                self._freeze_supervisor,
                self._stop_runner,
                self._add_runner,
                self._resize,
                self._take_broker_down,
                self._take_database_down,
                self._add_partition,
                self._reset,
                self._lose_commits,
            )
            if random.random() < 0.5
        ]
        ends_at_s, calm_s = (10, random.uniform(2, 6)) if self._is_long else (random.uniform(0.5, 2.5), 0)
        while world.loop.now < ends_at_s:
            self._keep_a_runner()
            self._produce(random.randint(1, 5))
            await asyncio.sleep(random.expovariate(4))
            if faults and world.loop.now > calm_s and random.random() < 0.8:
                random.choice(faults)()
        await self._heal()
        await self._catch_up()
        for partition in range(len(self._broker.logs)):
            self._produce(1, partition)
        await self._catch_up()
        await self._drain()
        self._judge.audit()

    async def _heal(self):
        self._world.note("healing")
        self._world.heal()
        self._broker.start()
        self.server.is_up = True
        await asyncio.gather(*self._chores)

    async def _catch_up(self):
        deadline = self._world.loop.now + _RECOVERY_S
        while why := self._judge.unfinished():
            if self._world.loop.now > deadline:
                return self._world.fail(f"no progress: {why}")
            self._keep_a_runner()
            await asyncio.sleep(0.125)
        return None

    async def _drain(self):
        for runner in self._runners:
            runner.stop()
        _, late = await asyncio.wait([runner.task for runner in self._runners], timeout=_RECOVERY_S)
        if late:
            self._world.fail("a runner did not end")

    def _produce(self, count, partition=None):
        random = self._random
        payloads = [
            HIDDEN if random.random() < 0.1 else payload_of(next(self._numbers), is_bad=random.random() < 0.1)
            for _ in range(count)
        ]
        partition = random.randrange(len(self._broker.logs)) if partition is None else partition
        self._broker.produce(TOPIC, payloads, partition=partition)

    def _plan(self):
        return SimulatedPlan(self._world, self._judge, self._sink, scales=self._is_long and not self._runners)

    def _running(self):
        return [runner for runner in self._runners if runner.is_running]

    def _start_runner(self):
        self._runners.append(Runner(self._world, f"runner {len(self._runners)}", self._plan()))

    def _keep_a_runner(self):
        """As an orchestrator would. One that is stuck is not replaced."""
        if not self._running():
            self._start_runner()

    def _pick(self, kind, candidates):
        """One of them to suffer this fault, as a list that is empty if there is none."""
        if not candidates:
            return []
        victim = self._random.choice(candidates)
        self._world.note(kind, getattr(victim, "process", victim).name)
        return [victim]

    def _pipelines(self):
        return [pipeline for runner in self._runners for pipeline in runner.pipelines]

    def _alive(self):
        """Also those that are draining."""
        return [runner for runner in self._runners if not (runner.task.done() or runner.process.is_dead)]

    # The faults.

    def _kill_pipeline(self):
        for process in self._pick("kill of a pipeline", self._pipelines()):
            process.kill()

    def _freeze_pipeline(self):
        self._world.freeze(self._pick("freeze of a pipeline", self._pipelines()))

    def _kill_runner(self):
        for runner in self._pick("kill of a runner", self._alive()):
            runner.process.kill()

    def _freeze_runner(self):
        for runner in self._pick("freeze of a runner", self._alive()):
            self._world.freeze([runner.process, *runner.pipelines])

    def _freeze_supervisor(self):
        self._world.freeze([runner.process for runner in self._pick("freeze of a supervisor", self._alive())])

    def _stop_runner(self):
        for runner in self._pick("stop of a runner", self._running()):
            runner.stop()

    def _add_runner(self):
        if 0 < len(self._running()) < _MOST_RUNNERS:
            self._world.note("further runner")
            self._start_runner()

    def _resize(self):
        for runner in self._pick("reload with new settings", self._running()):
            runner.change(self._plan())

    def _take_broker_down(self):
        self._world.note("outage of the broker")
        self._broker.kill()
        self._world.later(self._world.delay_s(0.4), self._broker.start)

    def _take_database_down(self):
        self._world.note("outage of the database")
        self.server.is_up = False
        self._world.later(self._world.delay_s(0.4), setattr, self.server, "is_up", True)

    def _add_partition(self):
        if not self._broker.shared and len(self._broker.logs) < _MOST_PARTITIONS:
            self._world.note("added partition")
            self._broker.add_partitions(TOPIC, len(self._broker.logs) + 1)

    def _reset(self):
        async def reset():
            plan, log = self._plan(), self._random.choice(self._broker.logs)
            to = self._random.choice(["earliest", "latest", (self._random.randint(0, len(log.records)),)])
            thread, source = plan.metastore_thread("operator"), plan.source()
            with suppress(HeadraceError):  # An outage, another reset, or a position beyond the end.
                planned = await plan_reset(thread, source, INGEST, to, partitions=[log.name], topics=[])
                await asyncio.sleep(self._world.delay_s(0.1))
                await carry_out(thread, source, planned)
            await thread.close()

        self._chores.append(Process("operator").spawn(reset()))

    def _lose_commits(self):
        """A failover to a replica that lags. On a shared stream, getting over it is the connector's work."""

        async def fail_over(server, backup, then):
            await asyncio.sleep(self._random.uniform(0.1, 0.8))
            if (now := server.checkpoint()).epoch == then.epoch and now != then:
                self._world.note("loss of commits", now.positions, then.positions)
                self._judge.note_restore()
                server.restore(backup)

        if not self._broker.shared and (then := self.server.checkpoint()):
            self._chores.append(asyncio.create_task(fail_over(self.server, self.server.back_up(), then)))
