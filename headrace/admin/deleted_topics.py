"""Topics that a pattern matched, and that have been deleted since. No broker tells what they still held."""

import logging
from collections.abc import Collection, Sequence

from headrace.contracts import RecordsLost, Source
from headrace.ingest import Plan
from headrace_checkpoint import Checkpoint, Metastore

log = logging.getLogger("headrace")


def deleted_topics(source: Source, checkpoint: Checkpoint, existing: Collection[str]) -> list[str]:
    """Read the checkpoint before asking which topics exist."""
    return source.selection.deleted(checkpoint, existing) if source.selection else []


def check_deleted(plan: Plan, topics: Sequence[str]) -> None:
    if topics and plan.settings["on_loss"] == "stop":
        others = f" So have {', '.join(topics[1:])}; each needs the command below." if topics[1:] else ""
        raise RecordsLost(
            f"{_cause(topics[0])}{others} (on_loss=skip accepts every such loss.)", topic=topics[0]
        )


def judge_deleted(plan: Plan, metastore: Metastore, checkpoint: Checkpoint, topics: Sequence[str]) -> int:
    """Raise the loss, or under `on_loss=skip` record it once. Returns how many it recorded.

    The checkpoint keeps such a topic, so that one that was only out of sight is not stored twice.
    """
    check_deleted(plan, topics)
    recorded = metastore.history.details("loss", plan.name) if topics else []
    seen, count = [detail.get("deleted") for detail in recorded], 0
    for topic in topics:
        if (deleted := [topic, checkpoint.topics[topic]]) not in seen:
            with metastore.database.transaction():
                detail = {"partitions": {}, "cause": _cause(topic), "deleted": deleted}
                metastore.history.record(plan.name, "loss", detail)
            log.warning("%s: skipped a loss: %s", plan.name, _cause(topic))
            count += 1
    return count


def _cause(topic: str) -> str:
    return f"{topic} has been deleted, and may have held records that were not read."
