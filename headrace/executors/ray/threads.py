"""Ray's calls block, for a minute or more while its head does not answer."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from headrace.contracts.futures import fulfil

T = TypeVar("T")


def on_thread(call: Callable[[], T]) -> Future[T]:
    # Not `asyncio.to_thread`: its few threads are shared with the clients, and are joined at exit.
    future: Future[T] = Future()
    threading.Thread(target=fulfil, args=(future, call), name="headrace-ray", daemon=True).start()
    return future
