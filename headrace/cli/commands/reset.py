"""`headrace checkpoint reset` and `delete`: say what will change, ask, and do it."""

import argparse
import asyncio
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from headrace.admin.delete import Removal, plan_removal, remove
from headrace.admin.remedies import HomeChanged
from headrace.admin.reset import Reset, carry_out, plan_reset
from headrace.cli.config.settings import Settings
from headrace.cli.output import emit, many
from headrace.contracts import Option
from headrace.contracts.options import moment
from headrace.monitoring.overview import in_order
from headrace_checkpoint import (
    Position,
    format_position,
    parse_position,
)

from .confirming import confirm, opened
from .selection import select_one

_EFFECTS = {
    "none": "stays at {after}",
    "skip": "from {before} to {after}; what lies between is skipped",
    "repeat": "from {before} to {after}; what was published after that is read again, and stored again",
    "new_topic": "goes on from {after} of the new topic",
    "rewound": "from {before} to {after} of its rewound log; what it has beyond that is read as new",
}


def _target(value: str) -> str | datetime | Position:
    if value in ("earliest", "latest"):
        return value
    try:
        return parse_position(value) or moment(value)
    except ValueError:
        try:
            return moment(value)
        except ValueError as error:
            raise ValueError(f"earliest, latest, a position, or {error}") from None


TO = Option("to", "earliest, latest, a time, or the last position that is to count as published.", _target)


def reset(arguments: argparse.Namespace) -> int:
    asyncio.run(_reset(arguments, select_one(arguments)))
    return 0


def delete(arguments: argparse.Namespace) -> int:
    asyncio.run(_delete(arguments, select_one(arguments)))
    return 0


async def _reset(arguments: argparse.Namespace, settings: Settings) -> None:
    to, source = TO.read(arguments.to), settings.source()
    async with opened(settings, source) as (name, thread):
        try:
            plan = await plan_reset(
                thread, source, name, to, partitions=arguments.partition, topics=arguments.topic
            )
        except HomeChanged as error:
            raise HomeChanged(
                f"{error} If the original has ended, run `headrace checkpoint adopt` first."
            ) from None
        fields = {"ingest": name, "partitions": _moves(plan), "replaced_topics": sorted(plan.replaced)}
        fields["deleted_topics"] = sorted(plan.deleted)
        await confirm(arguments, "Reset the checkpoint?", fields, list(_reset_lines(fields)))
        epoch = (await carry_out(thread, source, plan)).epoch
        done = f"{name}: reset, with the new epoch {epoch}"
        emit({**fields, "done": True, "epoch": epoch}, [done], as_json=arguments.json)


async def _delete(arguments: argparse.Namespace, settings: Settings) -> None:
    source = None if arguments.keep_subscription else settings.source()
    async with opened(settings, source) as (name, thread):
        plan = await plan_removal(thread, source, name)
        fields = {"ingest": name, "subscription": plan.subscription, "dead_letters": plan.dead_letters}
        await confirm(arguments, "Delete the checkpoint?", fields, list(_removal_lines(plan)))
        await remove(thread, source, plan)
        emit({**fields, "done": True}, [f"{name}: deleted"], as_json=arguments.json)


def _moves(plan: Reset) -> list[dict[str, str | None]]:
    return [
        {
            "partition": partition,
            "from": format_position(plan.before.position(partition)) or None,
            "to": format_position(plan.positions[partition]) or None,
            "effect": plan.effect(partition),
        }
        for partition in in_order({*plan.positions})
    ]


def _reset_lines(fields: dict[str, Any]) -> Iterator[str]:
    for topic in fields["replaced_topics"]:
        yield f"{topic}: was recreated, and from now on the new one counts"
    for topic in fields["deleted_topics"]:
        yield f"{topic}: was deleted, and is forgotten. A new topic of that name is read from its beginning"
    for move in fields["partitions"]:
        ends = {"before": move["from"] or "the beginning", "after": move["to"] or "the beginning"}
        yield f"{move['partition']}: {_EFFECTS[move['effect']].format_map(ends)}"


def _removal_lines(plan: Removal) -> Iterator[str]:
    yield f"{plan.ingest}: its rows and its {many(plan.dead_letters, 'dead letter')} stay"
    yield "Started again, it reads from `start`, and so may store records again or skip some."
    if plan.subscription:
        yield f"The subscription {plan.subscription} goes too; the broker may then drop what is unread."
    else:
        yield "The subscription stays. Remove it with the broker's own tools, or it may hold records back."
