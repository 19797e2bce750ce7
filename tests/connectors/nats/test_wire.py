"""The parts of the NATS connector that need no server."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace.testing.rig import open_source
from headrace_nats._client.wire import Parser
from headrace_nats.messages import envelope, sequences_of
from headrace_nats.subjects import overlap

FIELDS = b"NATS/1.0\r\nStatus: 404\r\nA: 1\r\nA: b:c\r\n\r\n"
STATUS = b"NATS/1.0 408 Request Timeout\r\n\r\n"
tricky = st.lists(st.sampled_from([b"\r\n", b"MSG a 1 0", b"PING", b" ", b"\xff"])).map(b"".join)
frames = st.tuples(st.sampled_from([b"", b"$JS.ACK.r"]), st.sampled_from([b"", FIELDS, STATUS]), tricky)


def framed(reply, headers, payload):
    sizes = [b"%d" % len(headers)] * bool(headers) + [b"%d" % len(headers + payload)]
    words = [b"HMSG" if headers else b"MSG", b"subject", b"1", *filter(None, [reply]), *sizes]
    return b" ".join(words) + b"\r\n" + headers + payload + b"\r\n"


@given(st.lists(frames), st.integers(1, 200))
def test_the_parser_finds_the_same_messages_however_the_bytes_are_cut(sent, step):
    data = b"".join(framed(*frame) + b"PING\r\n" for frame in sent)
    received, lines = [], []

    async def control(line):
        lines.append(line)

    async def feed():
        parser = Parser(lambda *lists: received.extend(zip(*lists, strict=True)), control)
        for start in range(0, len(data), step):
            await parser.parse(data[start : start + step])

    asyncio.run(feed())
    assert received == [((b"subject", reply, headers), payload) for reply, headers, payload in sent]
    assert lines == [b"PING\r\n"] * len(sent)


@pytest.mark.parametrize(
    "reply",
    [
        b"$JS.ACK.S.D.2.77.90.1700000000123456789.5",
        b"$JS.ACK._.hash.S.D.2.77.90.1700000000123456789.5",
        b"$JS.ACK.hub.hash.S.D.2.77.90.1700000000123456789.5.more",
    ],
)
def test_reads_each_form_of_reply_subject(reply):
    message = (b"orders.paid", reply, FIELDS)
    assert sequences_of([message]) == [77]
    headers = [("Status", b"404"), ("A", b"1"), ("A", b"b:c")]
    assert envelope(message) == headrace.Envelope(b"orders.paid", 1700000000123, headers)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [("a.b", "a.*", True), ("a.>", "*.b.c", True), ("a", "a.>", False), ("a.*", "a.b.c", False)],
)
def test_subjects_overlap(one, other, expected):
    assert overlap(one, other) == overlap(other, one) == expected


REFUSED = {
    "nats://host/": "names one stream",
    "nats://host/A,B": "names one stream",
    "nats://host/orders.paid": "with subject=",
    "nats://host/A?durable=a.b": "option durable",
    "nats://host/A?subject=a..b": "option subject",
    "nats://host/A?subject=a.>.b": "option subject",
    "nats://host/A?subject=a.*,a.b": "do not overlap",
    "nats://:hunter2@host/A": "go together",
    "nats://me:hunter2@host/A?token=hunter2": "two ways to log in",
}


@pytest.mark.parametrize(("url", "cause"), REFUSED.items())
def test_refuses_a_url_before_connecting(url, cause):
    with pytest.raises(headrace.ConfigError, match=cause) as caught:
        open_source(url)
    assert "hunter2" not in str(caught.value)
