"""Runs a staged sink's compaction, under a lease so that one runner does it at a time."""

import math
import time
from collections.abc import Callable

from headrace.contracts import Compaction, Sink, StagedSink
from headrace.contracts.sink import Occasion
from headrace_checkpoint import Metastore
from headrace_checkpoint.metastore.heartbeats import STALE_AFTER_S
from headrace_checkpoint.metastore.leases import CompactionLease

_RENEW_S, _POLL_S = STALE_AFTER_S / 4, 0.1
# For how long each occasion waits for another runner's compaction to end.
_PATIENCE_S = {"routine": 0, "shutdown": STALE_AFTER_S / 2, "request": math.inf}


def can_compact(sink: Sink) -> bool:
    return isinstance(sink, StagedSink) and type(sink).compact is not StagedSink.compact


def compact(
    sink: StagedSink, metastore: Metastore, occasion: Occasion, has_time: Callable[[], bool]
) -> Compaction:
    """The lease is taken only once the sink has found something to do."""
    lease = CompactionLease(metastore.database, sink.label, metastore.client)
    held_at: float | None = None
    give_up_at = time.monotonic() + _PATIENCE_S[occasion]

    def may_go_on() -> bool:
        nonlocal held_at
        while has_time():
            if held_at is not None and time.monotonic() < held_at + _RENEW_S:
                return True
            if lease.take():
                held_at = time.monotonic()
                return True
            if time.monotonic() >= give_up_at:
                break
            time.sleep(_POLL_S)
        return False

    try:
        sink.compact(run := Compaction(occasion, may_go_on))
    finally:
        if held_at is not None:
            lease.release()
    return run
