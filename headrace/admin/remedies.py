"""The commands that get an ingest going again after something has changed under it."""

import shlex

from headrace.contracts import DestinationChanged, RecordsLost, SourceChanged, UserCodeError
from headrace.ingest import Plan
from headrace.ingest.commands import flag_words, spell_metastore, spell_source
from headrace_checkpoint import HeadraceError, format_position


class HomeChanged(HeadraceError):
    """The checkpoint is in a copy of its database, and cannot go on unless the original has ended."""


# The errors that `with_remedy` has a command for.
RESOLVABLE = (SourceChanged, DestinationChanged, HomeChanged)


def with_remedy(error: HeadraceError, plan: Plan) -> HeadraceError:
    """The same error, ending in the command that resolves it, if there is one."""
    how = (
        "this, then reload or start again"
        if plan.config
        else "this (with any credentials added), then start again"
    )
    if isinstance(error, SourceChanged):
        scope = (
            ["--partition", error.partition]
            if error.partition
            else ["--topic", error.topic]
            if error.topic
            else []
        )
        where = (
            f"from the {error.resume} record there is" if error.resume.isalpha() else f"after {error.resume}"
        )
        always = " (on_loss=skip accepts every such loss.)" if can_skip(error) else ""
        resetting = command(plan, "reset", *scope, "--to", error.resume, with_source=True)
        error.args = (f"{error}{always} To accept that and go on {where}, run {how}:\n  {resetting}",)
    elif isinstance(error, DestinationChanged):
        error.args = (
            f"{error} Restore it, or choose one of these. To go on without the records that it held:\n"
            f"  {command(plan, 'adopt', '--destination')}\n"
            f"To fill it again with all that the broker still has, run {how}:\n"
            f"  {command(plan, 'reset', '--to', 'earliest', with_source=True)}",
        )
    elif isinstance(error, HomeChanged):
        error.args = (f"{error} If the original has ended for good, run {how}:\n  {command(plan, 'adopt')}",)
    elif isinstance(error, UserCodeError) and error.partition:
        place = ("--partition", error.partition, "--position", format_position(error.position))
        adding = command(plan, "add", *place, group="dead-letters")
        error.args = (f"{error} To make a dead letter of only that record, run {how}:\n  {adding}",)
    return error


def can_skip(error: HeadraceError) -> bool:
    """Whether it is a loss that can be accepted with no risk of storing a record twice."""
    return isinstance(error, RecordsLost) and error.partition is not None and getattr(error, "is_exact", True)


def command(
    plan: Plan,
    act: str,
    *more: str,
    name: str | None = None,
    with_source: bool = False,
    group: str = "checkpoint",
) -> str:
    """A command for this ingest. `more` holds flags, each with any value after it."""
    words = ["--config", str(plan.config)] if plan.config else [spell_metastore(plan)]
    words += flag_words("--name", name or plan.name)
    if with_source and not plan.config:
        words += ["--source", spell_source(plan)]
    for flag, value in zip(more[::2], more[1::2], strict=False):
        words += flag_words(flag, value)
    return shlex.join(["headrace", group, act, *words, *more[len(more) // 2 * 2 :]])
