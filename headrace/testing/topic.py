"""A topic that remembers what a test sent to it, and so can audit what was stored."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable
from typing import Any

from .audit import Audit, Row, audit
from .memory import MemoryBroker
from .servers import Broker, Pulsar

_POLL_S = 0.1


class Topic:
    """Creates a topic on `broker`. The field `id` tells its records apart.

    `url` is the source URL that reads it. Every method blocks.
    """

    def __init__(self, broker: Broker | MemoryBroker, *, partitions: int = 4, id: str = "id") -> None:
        self.broker = broker
        self.name = broker.create_topic(partitions=partitions)
        options = {"admin_url": broker.admin_url} if isinstance(broker, Pulsar) else {}
        self.url = broker.url(self.name, **options)
        self._partitions = max(partitions, 1)
        self._id = id
        self._sent: dict[Any, tuple[int, Row]] = {}
        """By id, in the order of sending: the partition and the record."""
        self._unconfirmed: set[Any] = set()

    def send(self, records: Iterable[Row]) -> None:
        """Send `records` as JSON, spread over the partitions, and return once the broker has confirmed them.

        If the broker fails instead, the audit accepts each of them once or not at all.
        """
        payloads = [json.dumps(record, allow_nan=False).encode() for record in records]
        batch: dict[Any, tuple[int, Row]] = {}
        for index, payload in enumerate(payloads):
            # As it travels, whatever the caller does with its own object later.
            record = json.loads(payload)
            key = record.get(self._id) if isinstance(record, dict) else None
            if not isinstance(key, str | int) or key in batch or key in self._sent:
                raise ValueError(
                    f"nothing was sent: each record needs a string or an integer of its own in the field "
                    f"{self._id!r}, which {record!r:.80} lacks. For another field, use Topic(broker, id=...)."
                )
            batch[key] = index % self._partitions, record
        self._unconfirmed.update(batch)
        self._sent.update(batch)
        self.broker.produce(self.name, payloads)
        self._unconfirmed.difference_update(batch)

    def assert_exactly_once(
        self, read: Callable[[], Iterable[Row]], *, ordered: bool = False, timeout_s: float = 60
    ) -> Audit:
        """Call `read` until it returns every record sent, and fail unless each is there once, unchanged.

        Anything but a missing record fails at once. With `ordered`, `read` must return the rows as they
        were stored, and their order within each partition is checked too.
        """
        __tracebackhide__ = True
        if len(self._sent) <= len(self._unconfirmed):
            raise ValueError(
                "the broker has confirmed no record of this Topic, so none could be missed. Call send()."
            )
        deadline = time.monotonic() + timeout_s
        while True:
            found = self._audit(read, ordered)
            is_wrong = found.duplicated or found.altered or found.unexpected or found.reordered
            if is_wrong or not found.lost or time.monotonic() >= deadline:
                break
            time.sleep(_POLL_S)
        try:
            found.check()
        except AssertionError as error:
            hint = "" if is_wrong else f"\n  Waited {timeout_s:g} s.{_loop_hint()}"
            raise AssertionError(f"{error}{hint}") from None
        return found

    def _audit(self, read: Callable[[], Iterable[Row]], ordered: bool) -> Audit:
        # Another thread may be sending: only what was confirmed before the read is due.
        due = self._sent.copy().keys() - self._unconfirmed.copy()
        stored = list(read())
        if stored and not hasattr(stored[0], "get"):
            raise TypeError(f"read() must return dicts, and it returned a {type(stored[0]).__name__}")
        sent = self._sent.copy()
        return audit(
            (record for key, (_, record) in sent.items() if key in due),
            stored,
            id=self._id,
            partition=(lambda record: sent[record[self._id]][0]) if ordered else None,
            unknown=(record for key, (_, record) in sent.items() if key not in due),
        )


def _loop_hint() -> str:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return ""
    return " That blocked the event loop, and any Service in it: call this through asyncio.to_thread."
