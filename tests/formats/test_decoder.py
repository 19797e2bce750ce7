from decimal import Decimal

import pytest

from headrace.contracts import Chunk, Reject, UserCodeError
from headrace.contracts.options import read_options
from headrace.formats import FORMAT_OPTIONS, Decoder


def values(payload, transform=None, **options):
    decoder = Decoder(read_options(FORMAT_OPTIONS, options, of="a test"), transform)
    return decoder.values(Chunk(topic="t", partition="t/3", positions=[(41,)], payloads=[payload]), 0)


READ = {
    "byte order mark and white space": (b'\xef\xbb\xbf \r\n{"a": 1}\r\n', [{"a": 1}]),
    "pretty printed": (b'{\n  "a" : 1,\n  "b" : "x:y,"\n}', [{"a": 1, "b": "x:y,"}]),
    "array of objects": (b'[{"a": 1}, {"a": 2}]', [{"a": 1}, {"a": 2}]),
    "lines of objects": (b'{"a": 1}\r\n\r\n{"a": 2}\n', [{"a": 1}, {"a": 2}]),
    "lines ended by CR": (b'{"a": 1}\r{"a": 2}', [{"a": 1}, {"a": 2}]),
    "any other array is one value": (b"[1, {}]", [[1, {}]]),
    "scalar": (b'"x"', ["x"]),
    "doubles are floats": (b"[0.1, 0.10000000000000001, 1e22]", [[0.1, 0.1, 1e22]]),
    "other numbers keep their digits": (
        b"[0.100000000000000001, 1e999, 1e-999, 18446744073709551617]",
        [[Decimal("0.100000000000000001"), Decimal("1e999"), Decimal("1e-999"), 2**64 + 1]],
    ),
    "nested to the limit": (b"[" * 127 + b"[1]" + b"]" * 127, None),
    "brackets in text are not nesting": (b'"' + b"[" * 200 + b'"', ["[" * 200]),
}
REJECTED = {
    "JSON null without a key": (b"null", "null, and the record has no key"),
    "null without a key": (None, "null, and the record has no key"),
    "empty without a key": (b"", "empty, and the record has no key"),
    "truncated": (b'{"a": ', "not valid JSON"),
    "NaN": (b'{"a": NaN}', '"a": NaN'),
    "objects run together": (b'{"a": 1}{"a": 2}', "trailing characters"),
    "one bad line": (b'{"a": 1}\n{"a"\n', "line 2 is not valid JSON"),
    "a line that is no object": (b'{"a": 1}\n5', "line 2 of several is 5"),
    "Latin-1": (b'{"a": "\xe9"}', "UTF-8"),
    "UTF-16": ('{"a": 1}'.encode("utf-16"), "looks like UTF-16"),
    "registry framing": (b"\0\0\0\0\x01\x02", "looks like Avro"),
    "repeated field": (b'{"a": {"b": 1, "b": 2}}', "field 'b' appears 2 times"),
    "an exponent past all bounds": (b"1e99999999999999999999", "out of range"),
    "past the depth limit": (b"[" * 129 + b"]" * 129, "max_depth"),
    "past the parser's own depth": (b"[" * 1_000_000, "max_depth"),
    "past the size limit": (b" " * (16 * 2**20 + 1), "max_record_bytes"),
}


@pytest.mark.parametrize(("payload", "expected"), READ.values(), ids=list(READ))
def test_json_is_read(payload, expected):
    assert repr(values(payload)) == (f"[{payload.decode()}]" if expected is None else repr(expected))


@pytest.mark.parametrize(("payload", "words"), REJECTED.values(), ids=list(REJECTED))
def test_json_is_rejected(payload, words):
    with pytest.raises(Reject, match=words):
        values(payload)


def test_text_and_bytes():
    assert values(" é\n".encode(), format="text") == [" é\n"]
    assert values(b"\xff", format="bytes") == [b"\xff"]
    with pytest.raises(Reject, match="not UTF-8"):
        values(b"\xff", format="text")


def test_a_transform_gets_each_value():
    assert values(b'[{"n": 0}, {"n": 2}]', lambda record: [record] * record["n"] or None) == [{"n": 2}] * 2
    assert values(b"a,b", lambda line: {"parts": line.split(",")}, format="text") == [{"parts": ["a", "b"]}]


def test_a_stray_scalar_never_reaches_the_transform():
    with pytest.raises(Reject, match="expected an object"):
        values(b"5", lambda record: record["a"])


def test_a_failing_transform_names_the_record():
    with pytest.raises(UserCodeError, match=r"KeyError.*position 41 of t/3") as caught:
        values(b"{}", lambda record: record["a"])
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize("result", ["text", [1], ({},)])
def test_a_transform_must_return_dicts(result):
    with pytest.raises(UserCodeError, match="position 41 of t/3"):
        values(b"{}", lambda record: result)
