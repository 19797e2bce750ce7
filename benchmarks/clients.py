"""A broker's client with no sink behind it: the cost that no faster decoding can remove."""

import math
from dataclasses import replace

from benchmarks.contenders import LOOP
from benchmarks.results import ClientAlone
from benchmarks.stage import Stage
from benchmarks.throughput import watch
from benchmarks.workload import Workload

_DISCARDING = replace(LOOP, stores=False)


def client_alone(stage: Stage, broker: str, workload: Workload) -> ClientAlone:
    """The hand-written loop, with every payload thrown away."""
    topic = stage.backlog(broker, workload)
    with (
        stage.job(_DISCARDING, broker, topic, workload, "postgres") as job,
        _DISCARDING.start(job) as running,
    ):
        usage, _ = watch(running, job, ends=True, cut_off_s=math.inf)
    return ClientAlone(broker=broker, shape=workload.shape.name, records=workload.count, cpu_s=usage.cpu_s)
