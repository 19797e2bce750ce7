"""The live producer: a thread that sends at a set rate, through any fault, and logs each outcome."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from chaos.brokers import Topic
from chaos.forms import Form
from chaos.ledger import Manner, Send
from chaos.waiting import Failed, until

_TICK_S = 0.2
# After an outage it makes up for this much of the time, in sends of a second's worth.
_MOST_OWED_S = 10.0
# It slows down when the sink is this far behind, or a busy machine would never catch up.
_MOST_AHEAD_S, _SLOWDOWN = 12.0, 20
_TRANSACTION_SHARE = 0.025
_FINISH_TIMEOUT_S = 120.0


class Producer:
    def __init__(self, topic: Topic, form: Form, per_s: float, chance: random.Random) -> None:
        self.per_s = per_s
        self.sends: list[Send] = []
        self.succeeded = 0
        # The first id that is not known to have arrived, if anyone watches.
        self.awaited: int | None = 0
        self._topic = topic
        self._form = form
        self._turn = threading.Lock()
        self._chance = chance
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return not self._stop.is_set()

    def check(self) -> None:
        if not self._thread.is_alive() and self.is_running:
            raise RuntimeError("the producer has crashed")

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._turn:
            self.seal()
            yield

    def finish(self) -> None:
        self.stop()
        self.seal()

    def seal(self) -> None:
        """End every partition with a confirmed record, behind any transaction left open."""
        if self._topic.has_transactions:
            self._insist(self._topic.partitions, "commit")
        self._insist(self._topic.partitions, "plain")

    def burst(self, count: int) -> None:
        """While it is paused: send at least so many, with no transaction."""
        self._insist(count, "plain")
        self._insist(self._topic.partitions, "plain")

    def _insist(self, count: int, manner: Manner) -> None:
        refusal = Failed("the broker takes no more records")
        until(lambda: self._send(count, manner).outcome == "succeeded", _FINISH_TIMEOUT_S, refusal)

    def _keep_sending(self) -> None:
        sent_to = time.monotonic()
        while not self._stop.wait(_TICK_S):
            now = time.monotonic()
            sent_to = max(sent_to, now - _MOST_OWED_S)
            span_s = min(now - sent_to, 1.0)
            sent_to += span_s
            manner: Manner = "plain"
            if self._topic.has_transactions and self._chance.random() < _TRANSACTION_SHARE:
                manner = "commit" if self._chance.random() < 0.5 else "abort"
            if self.awaited is not None and self._next_id - self.awaited > _MOST_AHEAD_S * self.per_s:
                span_s /= _SLOWDOWN
            with self._turn:
                self._send(max(round(span_s * self.per_s), 2 * self._topic.partitions), manner)

    @property
    def _next_id(self) -> int:
        return self.sends[-1].ids.stop if self.sends else 0

    def _send(self, count: int, manner: Manner) -> Send:
        first = self._next_id
        send = Send(range(first, first + count), self._topic.partitions)
        messages = list(map(self._form.message, send.records()))
        send = replace(send, outcome=self._topic.send(messages, manner))
        self.sends.append(send)
        self.succeeded += count * (send.outcome == "succeeded")
        return send
