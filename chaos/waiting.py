"""Waiting for something that another process does."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_POLL_S = 0.2


class Missed(Exception):
    """A fault found nothing to strike, or left no sign of having struck. It does not count."""


class Failed(Exception):
    """Headrace did something that it must not, or did not recover."""


def until(condition: Callable[[], T | None], timeout_s: float, otherwise: Exception) -> T:
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise otherwise
        time.sleep(_POLL_S)
    return value
