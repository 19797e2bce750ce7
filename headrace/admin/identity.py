"""Whether a stored checkpoint belongs to the source and the destination that it is being used with."""

from collections.abc import Mapping

from headrace.contracts import Description, Sink, Source, StagedSink, Subscription, TopicReplaced
from headrace.ingest import Plan
from headrace_checkpoint import ConfigError, Metastore, StoredIngest
from headrace_checkpoint.metastore.bindings import rename_destination
from headrace_checkpoint.metastore.routes import ROUTED


def source_identity(source: Source, description: Description | None) -> dict[str, str]:
    return {"source": source.scheme or source.url.scheme, **(description.identity if description else {})}


def check_identity(metastore: Metastore, name: str, identity: Mapping[str, str]) -> None:
    stored = metastore.identity(name)
    for key, now in identity.items():
        if stored and (then := stored.get(key, now)) != now:
            raise ConfigError(
                f"the name {name!r} belongs to an ingest with another {key}: {then!r}, not {now!r}. "
                "Its positions would be wrong here, so give this ingest a name of its own."
            )


def check_destination(plan: Plan, metastore: Metastore, sink: Sink) -> StoredIngest:
    """The ingest as it is stored, provided that this is its table or folder, however it is spelled."""
    known = metastore.writers()
    own = next(writer for writer in known if writer.ingest == plan.name)
    label = own.identity.get("destination", plan.sink.label)
    is_alike = label.endswith(ROUTED) == plan.sink.label.endswith(ROUTED)
    if label != plan.sink.label and not (is_alike and sink.follows(own, known)):
        check_identity(metastore, plan.name, {"destination": plan.sink.label})
    return own


def attach(plan: Plan, metastore: Metastore, sink: Sink) -> None:
    """Bind the checkpoint to the destination as it is now."""
    own = check_destination(plan, metastore, sink)
    sink.attach(own)
    if (then := own.identity.get("destination")) != plan.sink.label:
        if then and isinstance(sink, StagedSink):  # Or its published stages would never be committed.
            with metastore.database.transaction():
                rename_destination(metastore.database, then, plan.sink.label)
        metastore.relabel(plan.name, plan.sink.label)


async def replaced_topics(
    source: Source, subscription: Subscription, description: Description
) -> dict[str, str]:
    """Those that are not the ones that the checkpoint was made for, with their new ids."""
    return {
        topic: now
        for topic, now in description.topics.items()
        if now and (subscription.checkpoint.topics.get(topic) or now) != now
        if not await source.is_same_topic(topic, subscription)
    }


async def check_topics(source: Source, subscription: Subscription, description: Description) -> None:
    for topic, now in (await replaced_topics(source, subscription, description)).items():
        raise TopicReplaced.anew(topic, subscription.checkpoint.topics[topic], now)
