"""Telling the person at the command how it is going."""

import asyncio
import logging

from headrace.cli.console import Console
from headrace.cli.output import clock, many
from headrace.monitoring.status import Status
from headrace.runtime.service import Service

log = logging.getLogger("headrace")

_REDRAW_S = 0.25
_LOG_EVERY_S = 10.0


async def follow(service: Service, console: Console) -> None:
    """A live line on a terminal; elsewhere, a log line now and then."""
    try:
        while True:
            await asyncio.sleep(_REDRAW_S if console.is_terminal else _LOG_EVERY_S)
            # One that is still connecting, or has ended, has no progress to show.
            lines = [progress_line(each) for each in service.status().values() if each.state != "stopped"]
            if console.is_terminal:
                console.show(" | ".join(lines))
            else:
                for line in lines:
                    log.info("%s", line)
    finally:
        console.show("")


def progress_line(status: Status) -> str:
    parts = [many(status.records, "record"), f"{status.records_per_s:,.0f}/s"]
    if status.lag is not None:
        parts.append(f"lag {status.lag:,}")
    if status.seconds_left is not None:
        parts.append(f"{clock(status.seconds_left)} left")
    if status.dead_letters:
        parts.append(many(status.dead_letters, "dead letter"))
    parts.append(many(status.pipelines, "pipeline") if status.state == "running" else status.state)
    return f"{status.name}: {', '.join([*parts, *status.problems])}"


def summary(status: Status) -> str:
    parts = [many(status.rows, "row"), many(status.dead_letters, "dead letter")]
    if status.skipped:
        parts.append(f"{status.skipped:,} skipped")
    if status.tombstones:
        parts.append(f"with {many(status.tombstones, 'tombstone')} among them")
    left = "" if status.lag is None else f"; lag {status.lag:,}"
    if status.losses:
        left += f"; skipped {many(status.losses, 'range')} of lost records"
    return (
        f"{status.name}: {status.state} after {clock(status.elapsed_s)}; "
        f"{many(status.records, 'record')} published as {', '.join(parts)}{left}"
    )
