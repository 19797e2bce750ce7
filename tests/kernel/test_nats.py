"""With the kernel and without it, a NATS server's bytes give the same messages, lines and failures."""

import random

import headrace_kernel
from headrace_nats._client.wire import Parser
from headrace_nats.messages import sequences_of
from tests.connectors.nats.test_wire import FIELDS, framed
from tests.kernel.differential import SEED, needs_kernel

pytestmark = needs_kernel
REPLIES = [b"", b"$JS.ACK.S.D.2.77.90.17.5", b"$JS.ACK._.hash.S.D.2.18446744073709551616.90.17.5.more"]
REPLIES += [b"$JS.ACK.hub.hash.S.D.2.78.90.17.5"]


def outcome(data):
    try:
        messages, payloads, lines = (parser := Parser(None, None))._cut(data)
        return messages, payloads, lines, parser._parts, sequences_of(each for each in messages if each[1])
    except (ValueError, IndexError) as error:
        return type(error)


def test_any_bytes(monkeypatch):
    chance, whole = random.Random(SEED), 0
    for turn in range(3000):
        frames = [
            framed(chance.choice(REPLIES), chance.choice([b"", FIELDS]), chance.choice([b"", b"{}", b"\r\n"]))
            for _ in range(3)
        ]
        data = bytearray(b"".join(chance.sample([*frames, b"PING\r\n"], 4)))
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 999])] = chance.choice([b"", b" ", b"\r", b"9", b".", b"+"])
        found = outcome(bytes(data))
        with monkeypatch.context() as patch:
            patch.setattr(headrace_kernel, "is_active", False)
            assert found == outcome(bytes(data)), (SEED, turn)
        whole += isinstance(found, tuple) and len(found[0]) == 3
    assert whole > 1000
