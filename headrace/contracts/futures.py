"""Calls that one thread makes for another."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def fulfil(future: Future[T], call: Callable[[], T]) -> None:
    """Run `call` on this thread for whoever awaits `future`, unless they have given up."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
