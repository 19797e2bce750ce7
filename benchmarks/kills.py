"""What a contender's output holds after ten kill -9 in mid-flow."""

import random
import time
from dataclasses import replace

from benchmarks.contenders import Contender, Headrace, Job
from benchmarks.results import Kills
from benchmarks.running import Running
from benchmarks.stage import Stage, say
from benchmarks.workload import Workload

KILLS = 10
# A life stores a third of its share before it is killed, which leaves room for large batches.
_SHARE = 3 * KILLS
_POLL_S = 0.05
_STALLED_S = 180
# NATS sends what a dead consumer stored and never acknowledged again, but only after 30 s by default.
_SETTLE_S = {"kafka": 5, "pulsar": 5, "nats": 35}


def after_kills(stage: Stage, contender: Contender, scheme: str, sink: str, workload: Workload) -> Kills:
    if isinstance(contender, Headrace) and sink == "parquet":
        # By default it would publish once, at the end, and no kill could come between two publishes.
        contender = replace(contender, flags=("--commit-interval", "100ms"))
    delays = random.Random(1)
    with stage.job(contender, scheme, stage.backlog(scheme, workload), workload, sink) as job:
        kills = 0
        for _ in range(KILLS):
            wanted = job.target.rows(job.name) + workload.count // _SHARE
            with contender.start(job, for_ever=True) as running:
                _await_rows(running, job, wanted, quiet_s=_STALLED_S)
                time.sleep(delays.uniform(0, _POLL_S))  # Or every kill would come just after a commit.
            if job.target.rows(job.name) >= workload.count and not job.target.audit(job.name, workload).lost:
                break
            kills += 1
        with contender.start(job, for_ever=True) as running:
            while (audit := job.target.audit(job.name, workload)).lost:
                if not _await_rows(running, job, audit.rows + audit.lost, quiet_s=_STALLED_S):
                    break
            _await_rows(running, job, _SHARE * workload.count, quiet_s=_SETTLE_S[scheme])
        audit = job.target.audit(job.name, workload)
    say(f"{contender.name}, {scheme} to {sink}, after {kills} kills: {audit}")
    return Kills(
        broker=scheme,
        sink=sink,
        contender=contender.name,
        backlog=workload.count,
        kills=kills,
        lost=audit.lost,
        duplicated=audit.duplicated,
        altered=audit.altered,
    )


def _await_rows(running: Running, job: Job, wanted: int, *, quiet_s: float) -> bool:
    """Wait until there are `wanted` rows, or none has come for `quiet_s`. Return whether there are."""
    rows = size = -1
    grew_at = counted_at = time.monotonic()
    while rows < wanted and time.monotonic() < grew_at + quiet_s:
        if running.ended():
            raise running.failure("ended, though it was to go on")
        time.sleep(_POLL_S)
        before, size = size, job.target.size(job.name)
        if size != before or time.monotonic() > counted_at + 1:
            counted_at = time.monotonic()
            if (now := job.target.rows(job.name)) > rows:
                rows, grew_at = now, counted_at
    return rows >= wanted
