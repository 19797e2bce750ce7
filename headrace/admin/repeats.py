"""Refusing a checkpoint that would store again what another has put into the same destination."""

from collections.abc import Mapping

from headrace.contracts import Description, Sink, Source
from headrace.ingest import Plan
from headrace_checkpoint import ConfigError, Metastore, Position, StoredIngest

from .identity import source_identity
from .remedies import command

_SUPERSEDED = "supersede"


def check_repeats(
    plan: Plan,
    source: Source,
    description: Description,
    metastore: Metastore,
    sink: Sink,
    starts: Mapping[str, Position],
) -> list[str]:
    """Raise `ConfigError` if reading the partitions in `starts` from there on would be a repeat.

    Returns the stopped ingests that this one goes on from, which must then stay stopped.
    """
    if plan.settings["allow_repeat"] or plan.sink.key:
        return []
    known = metastore.writers()
    deleted = (
        {detail.get("id") for detail in metastore.history.details("delete")}
        if metastore.is_installed()
        else ()
    )
    own = [writer.id for writer in known if writer.ingest == plan.name]
    predecessors = []
    for writer in sink.writers(known):
        if writer.id in own or writer.id in deleted:
            continue
        if not (shared := _shared_partitions(source, description, writer, starts)):
            continue
        is_here = writer in known
        if not (is_here and _has_stopped_before(metastore, writer, shared)):
            raise _refusal(plan, writer, is_here=is_here)
        predecessors.append(writer.ingest)
    return predecessors


def note_successor(metastore: Metastore, ingest: str, successor: str) -> None:
    [minted] = [writer.id for writer in metastore.writers() if writer.ingest == successor]
    with metastore.database.transaction():
        metastore.history.record(ingest, _SUPERSEDED, {"by": minted})


def check_not_superseded(plan: Plan, metastore: Metastore) -> None:
    successors = {detail["by"] for detail in metastore.history.details(_SUPERSEDED, plan.name)}
    if successors and not plan.settings["allow_repeat"]:
        for writer in metastore.writers():
            if writer.id in successors and writer.ingest != plan.name:
                raise ConfigError(
                    f"the ingest {writer.ingest!r} has taken over from {plan.name!r}, so this one would "
                    f"store the same records again. Run {writer.ingest!r}, or set allow_repeat if both are "
                    "meant."
                )


def _shared_partitions(
    source: Source, description: Description, writer: StoredIngest, starts: Mapping[str, Position]
) -> dict[str, Position]:
    if not writer.identity:  # Only its files are left.
        return dict(starts)
    ours = source_identity(source, description)
    if writer.identity.get("source") != ours["source"] or not source.overlaps(ours, writer.identity):
        return {}
    topics = {
        topic
        for topic, now in description.topics.items()
        if topic in writer.topics and (not now or writer.topics[topic] in ("", now))
    }
    return {part: at for part, at in starts.items() if description.partitions[part].topic in topics}


def _has_stopped_before(metastore: Metastore, writer: StoredIngest, starts: Mapping[str, Position]) -> bool:
    theirs = metastore.load(writer.ingest)
    return not metastore.heartbeats.fresh(writer.ingest) and all(
        theirs.position(part) <= at
        and not (part in theirs.sequences and theirs.sequences[part].above(at[0] if at else -1))
        for part, at in starts.items()
    )


def _refusal(plan: Plan, writer: StoredIngest, *, is_here: bool) -> ConfigError:
    meant = "Set allow_repeat if that is meant."
    if not writer.identity:
        return ConfigError(
            f"the folder holds files of an ingest that this metastore does not know, so {plan.name!r} may "
            f"store their records again. Give it the metastore that they were written with. {meant}"
        )
    label = plan.sink.label
    said = f"{plan.name!r} would store again what the ingest {writer.ingest!r} has put into {label}"
    if is_here:
        renaming = command(plan, "rename", "--to", plan.name, name=writer.ingest)
        return ConfigError(
            f"{said}. {meant} To go on from that checkpoint, name this ingest {writer.ingest!r}, or run this "
            f"(with any credentials added):\n  {renaming}"
        )
    return ConfigError(
        f"{said}, with its checkpoint in {writer.metastore}. {meant} To go on from that checkpoint, use its "
        "metastore, or bring it here with `headrace checkpoint move`."
    )
