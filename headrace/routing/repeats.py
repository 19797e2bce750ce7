"""Refusing a new route that would store again what another ingest has put into its table or folder."""

from headrace.contracts import Sink
from headrace_checkpoint import ConfigError, Metastore, StoredIngest
from headrace_checkpoint.metastore.routes import ROUTED


def refuse_repeats(metastore: Metastore, ingest: str, sink: Sink) -> None:
    """A start cannot do this, since only the records tell which routes there will be."""
    known = metastore.writers()
    if sink.key or (own := next((each for each in known if each.ingest == ingest), None)) is None:
        return
    deleted = {detail.get("id") for detail in metastore.history.details("delete")}
    for writer in sink.writers(known):
        if writer.id == own.id or writer.id in deleted or not _shares_a_topic(own, writer):
            continue
        if writer in known and (_was_compared(own, writer) or _has_stopped_before(metastore, own, writer)):
            continue
        who = f"the ingest {writer.ingest!r}" if writer.identity else "an ingest that this metastore lacks"
        raise ConfigError(
            f"{ingest!r} would store again what {who} has put into {sink.label}. Use another template, "
            "or set allow_repeat if that is meant."
        )


def _shares_a_topic(own: StoredIngest, writer: StoredIngest) -> bool:
    if not writer.identity:  # Only its files are left.
        return True
    return writer.identity.get("source") == own.identity.get("source") and any(
        topic in writer.topics and (not now or writer.topics[topic] in ("", now))
        for topic, now in own.topics.items()
    )


def _was_compared(own: StoredIngest, writer: StoredIngest) -> bool:
    """Two ingests with one template have been, at the start."""
    theirs = writer.identity.get("destination", "")
    return theirs.endswith(ROUTED) and theirs == own.identity.get("destination")


def _has_stopped_before(metastore: Metastore, own: StoredIngest, writer: StoredIngest) -> bool:
    ours, theirs = metastore.load(own.ingest), metastore.load(writer.ingest)
    shared = tuple(own.topics.keys() & writer.topics.keys())
    return not metastore.heartbeats.fresh(writer.ingest) and all(
        theirs.position(part) <= ours.position(part) and part not in theirs.sequences
        for part in {*theirs.positions, *theirs.sequences}
        if part.startswith(shared)
    )
