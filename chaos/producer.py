"""The live producer: a thread that sends at a set rate, through any fault, and logs each outcome."""

import random
import threading
import time
from dataclasses import replace

import msgspec

from chaos.brokers import Topic
from chaos.ledger import Manner, Send
from chaos.waiting import Failed, until

_TICK_S = 0.2
# After an outage it makes up for this much of the time, in sends of a second's worth.
_MOST_OWED_S = 10.0
_TRANSACTION_SHARE = 0.025
_FINISH_TIMEOUT_S = 120.0


class Producer:
    def __init__(self, topic: Topic, per_s: float, chance: random.Random) -> None:
        self.per_s = per_s
        self.sends: list[Send] = []
        self.succeeded = 0
        self._topic = topic
        self._chance = chance
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def check(self) -> None:
        if not self._thread.is_alive() and not self._stop.is_set():
            raise RuntimeError("the producer has crashed")

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def finish(self) -> None:
        """Stop, and end every partition with a confirmed record, behind any transaction left open."""
        self.stop()
        manners: list[Manner] = ["commit", "plain"] if self._topic.has_transactions else ["plain"]

        def succeeds() -> bool:
            return all(self._send(self._topic.partitions, how).outcome == "succeeded" for how in manners)

        until(succeeds, _FINISH_TIMEOUT_S, Failed("the broker takes no more records"))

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
            self._send(max(round(span_s * self.per_s), 1), manner)

    def _send(self, count: int, manner: Manner) -> Send:
        first = self.sends[-1].ids.stop if self.sends else 0
        send = Send(range(first, first + count), self._topic.partitions)
        messages = [(record["part"], msgspec.json.encode(record)) for record in send.records()]
        send = replace(send, outcome=self._topic.send(messages, manner))
        self.sends.append(send)
        self.succeeded += count * (send.outcome == "succeeded")
        return send
