"""The supervisor's side of a pipeline that runs in another process, on this machine or on another."""

import logging
from collections.abc import Callable

import cloudpickle

from headrace.pipeline import Report
from headrace_checkpoint import ConfigError

from .channel import Ended


class Crashed(Exception):
    """A pipeline's process ended without settling."""


class RemoteTraceback(Exception):
    """Stands in for an exception of another process, as the cause of the error that it led to."""


def pack(value: object) -> bytes:
    """Pickle something that holds the user's code."""
    try:
        data: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise ConfigError(
            f"the handler or transform cannot be sent to another process: {error}. "
            'Define it in a module that can be imported, or use executor="tasks".'
        ) from None
    return data


def log_levels() -> dict[str, int]:
    loggers = logging.root.manager.loggerDict.copy()
    chosen = {name: logger.level for name, logger in loggers.items() if isinstance(logger, logging.Logger)}
    return {"": logging.root.level} | {name: level for name, level in chosen.items() if level}


def pass_on(message: Report | logging.LogRecord, report: Callable[[Report], None]) -> None:
    if isinstance(message, Report):
        report(message)
    else:
        logging.getLogger(message.name).handle(message)


def conclude(ended: Ended) -> None:
    """Raise what the pipeline raised, if anything."""
    if ended.error is not None:
        raise ended.error from (RemoteTraceback(ended.trace) if ended.trace else None)
