"""Telling the person at the command how it is going."""

import asyncio
import logging

from headrace.control import Service, Status

from .console import Console

log = logging.getLogger("headrace")

_REDRAW_S = 0.25
_LOG_EVERY_S = 10.0


async def follow(service: Service, console: Console) -> None:
    """A live line on a terminal; elsewhere, a log line now and then."""
    try:
        while True:
            await asyncio.sleep(_REDRAW_S if console.is_terminal else _LOG_EVERY_S)
            lines = [progress_line(status) for status in service.status().values()]
            if console.is_terminal:
                console.show(" | ".join(lines))
            else:
                for line in lines:
                    log.info("%s", line)
    finally:
        console.show("")


def progress_line(status: Status) -> str:
    parts = [_many(status.records, "record"), f"{status.records_per_s:,.0f}/s"]
    if status.lag is not None:
        parts.append(f"lag {status.lag:,}")
    if status.seconds_left is not None:
        parts.append(f"{_clock(status.seconds_left)} left")
    if status.dead_letters:
        parts.append(_many(status.dead_letters, "dead letter"))
    parts.append(_many(status.pipelines, "pipeline") if status.state == "running" else status.state)
    return f"{status.name}: {', '.join(parts)}"


def summary(status: Status) -> str:
    parts = [_many(status.rows, "row"), _many(status.dead_letters, "dead letter")]
    if status.skipped:
        parts.append(f"{status.skipped:,} skipped")
    left = "" if status.lag is None else f"; lag {status.lag:,}"
    return (
        f"{status.name}: {status.state} after {_clock(status.elapsed_s)}; "
        f"{_many(status.records, 'record')} published as {', '.join(parts)}{left}"
    )


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _clock(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
