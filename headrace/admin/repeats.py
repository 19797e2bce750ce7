"""Refusing a checkpoint that would store again what another has put into the same destination."""

from collections.abc import Mapping
from typing import NamedTuple

from headrace.contracts import Description, Sink, Source
from headrace.ingest import Plan
from headrace_checkpoint import ConfigError, Metastore, Position, StoredIngest

from .ends import stored_end
from .identity import source_identity
from .remedies import command

_SUPERSEDED = "supersede"


class Stretch(NamedTuple):
    """What an ingest is about to read: after `starts`, and if it has `ends`, up to and including those."""

    starts: Mapping[str, Position]
    ends: Mapping[str, Position] | None = None
    has_lost_its_end: bool = False


def check_repeats(
    plan: Plan,
    source: Source,
    description: Description,
    metastore: Metastore,
    sink: Sink,
    stretch: Stretch,
) -> list[str]:
    """Raise `ConfigError` if reading the stretch would be a repeat.

    Returns the stopped ingests that this one goes on from, which must then stay stopped.
    """
    is_allowed = plan.settings["allow_repeat"]
    if plan.sink.key or (is_allowed and stretch.ends is None and not stretch.has_lost_its_end):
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
        shared, is_here = _shared_partitions(source, description, writer, stretch.starts), writer in known
        if is_here:
            shared = _overlapping(metastore, writer, shared, stretch.ends)
        if not shared:
            continue
        if is_allowed:
            if is_here:
                _check_reload(plan, metastore, writer, shared, stretch.ends)
            continue
        if not (is_here and _has_stopped_before(metastore, writer, shared)):
            raise _refusal(plan, writer, is_here=is_here, has_end=stretch.ends is not None)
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


def _overlapping(
    metastore: Metastore,
    writer: StoredIngest,
    starts: Mapping[str, Position],
    ends: Mapping[str, Position] | None,
) -> dict[str, Position]:
    """Those of `starts` whose partitions are not kept apart by an end, be it ours or the writer's."""
    their_end = stored_end(metastore, writer.ingest)
    theirs = their_end.positions if their_end else {}
    lowest = _lowest_positions(metastore, writer.ingest) if ends is not None else {}
    return {
        part: at
        for part, at in starts.items()
        if not (part in theirs and theirs[part] <= at)
        and not (ends is not None and ends[part] <= max(at, lowest.get(part, ())))
    }


def _lowest_positions(metastore: Metastore, ingest: str) -> dict[str, Position]:
    """As far as its history tells, the ingest has never read a record at or before these."""
    created = metastore.history.details("create", ingest)
    lowest = {part: tuple(at) for part, at in created[0]["positions"].items()} if created else {}
    for act in ("reset", "loss"):
        for detail in metastore.history.details(act, ingest):
            for part, move in detail["partitions"].items():
                lowest[part] = min(lowest.get(part, ()), tuple(move["to"]))
    return lowest


def _check_reload(
    plan: Plan,
    metastore: Metastore,
    writer: StoredIngest,
    starts: Mapping[str, Position],
    ends: Mapping[str, Position] | None,
) -> None:
    """With an end, `allow_repeat` covers only records that the writer is done with."""
    if ends is None:
        raise ConfigError(
            f"{plan.name!r} had an end, and without one it would go on to store all that the ingest "
            f"{writer.ingest!r} puts into {plan.sink.label}. Give it its end again. If that is meant, "
            "start an ingest of another name at that end."
        )
    theirs, their_end = metastore.load(writer.ingest), stored_end(metastore, writer.ingest)
    for part in starts:
        last = min(ends[part], their_end.positions.get(part, ends[part])) if their_end else ends[part]
        if theirs.position(part) < last:
            raise ConfigError(
                f"the ingest {writer.ingest!r} has not yet passed this range in {part}, so it would put "
                f"records into {plan.sink.label} again after {plan.name!r} has. Let it catch up first, "
                "choose an earlier end, or delete its checkpoint if it has ended for good."
            )


def _has_stopped_before(metastore: Metastore, writer: StoredIngest, starts: Mapping[str, Position]) -> bool:
    theirs = metastore.load(writer.ingest)
    return not metastore.heartbeats.fresh(writer.ingest) and all(
        theirs.position(part) <= at
        and not (part in theirs.sequences and theirs.sequences[part].above(at[0] if at else -1))
        for part, at in starts.items()
    )


def _refusal(plan: Plan, writer: StoredIngest, *, is_here: bool, has_end: bool) -> ConfigError:
    meant = "Set allow_repeat if that is meant."
    if not writer.identity:
        return ConfigError(
            f"the folder holds files of an ingest that this metastore does not know, so {plan.name!r} may "
            f"store their records again. Give it the metastore that they were written with. {meant}"
        )
    label = plan.sink.label
    said = f"{plan.name!r} would store again what the ingest {writer.ingest!r} has put into {label}"
    if has_end:
        return ConfigError(
            f"{said}. To reload this range, delete its rows and set allow_repeat; `headrace check` with "
            "allow_repeat shows their positions. Or load it into another destination."
        )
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
