"""What a message's reply subject and headers say.

A reply subject is `$JS.ACK[.domain.account].stream.durable.deliveries.sequence.delivery.time.left[.more]`.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import repeat
from operator import itemgetter

import headrace_kernel
from headrace import Envelope

from ._client.wire import Message

_SHORT_FORM = 9

reply_of = itemgetter(1)


def sequences_of(messages: Iterable[Message]) -> list[int]:
    replies = list(map(reply_of, messages))
    if headrace_kernel.is_active and (sequences := headrace_kernel.native.sequences_of(replies)):
        return sequences
    split = map(bytes.split, replies, repeat(b"."))
    return [int(tokens[5 if len(tokens) == _SHORT_FORM else 7]) for tokens in split]


def stored_of(message: Message) -> tuple[int, int, int]:
    """Its sequence, when it was stored in nanoseconds, and how many were left to deliver after it."""
    tokens = message[1].split(b".")
    sequence, _, stored_ns, left = tokens[5:] if len(tokens) == _SHORT_FORM else tokens[7:11]
    return int(sequence), int(stored_ns), int(left)


def nanoseconds(time: str) -> int:
    """Of a time as the API writes it, which a `datetime` would cut to microseconds."""
    fraction = re.search(r"\.(\d+)", time)
    seconds = datetime.fromisoformat(time).replace(microsecond=0) - datetime.fromtimestamp(0, UTC)
    return int(seconds.total_seconds()) * 10**9 + int((fraction[1] if fraction else "").ljust(9, "0"))


def reply_for(stream: str, durable: str, sequence: int, delivery: int) -> bytes:
    """A reply subject for a message that someone else received."""
    return f"$JS.ACK.{stream}.{durable}.1.{sequence}.{delivery}.0.0".encode()


def envelope(message: Message) -> Envelope:
    subject, reply, headers = message
    tokens = reply.split(b".")
    stored_ns = int(tokens[7 if len(tokens) == _SHORT_FORM else 9])
    return Envelope(subject, stored_ns // 1_000_000, headers_of(headers))


def headers_of(headers: bytes) -> list[tuple[str, bytes]]:
    fields = (line.partition(b":") for line in headers.split(b"\r\n")[1:] if line)
    return [(name.decode(errors="replace"), value.strip()) for name, _, value in fields]


def status_of(message: Message) -> str:
    """What the server says in a message of its own, such as "408 Request Timeout"."""
    return message[2].partition(b"\r\n")[0].removeprefix(b"NATS/1.0").strip().decode(errors="replace")
