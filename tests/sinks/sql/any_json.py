"""A case for both databases: any JSON is read back as it was sent, or is a dead letter."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from .rig import exact_json

NUMBERS = st.one_of(
    st.integers(-5, 5),
    st.builds(lambda power, near: 2**power + near, st.sampled_from([31, 53, 63, 64]), st.integers(-1, 1)),
    st.floats(allow_nan=False, allow_infinity=False),
    st.builds(Decimal.scaleb, st.integers(-(10**22), 10**22).map(Decimal), st.integers(-30, 30)),
    st.sampled_from([Decimal("1e999"), Decimal("1e-999")]),
)
TEXTS = st.one_of(
    st.text(max_size=4),
    st.sampled_from(["007", "1e3", "a,b", "\0", "2026-01-31T09:00:00.1234567Z"]),
    st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)).map(datetime.isoformat),
)
VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), NUMBERS, TEXTS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)
RECORDS = st.fixed_dictionaries({}, optional={"n": NUMBERS, "t": TEXTS, "v": VALUES, 'w"': VALUES})
ENCODE = msgspec.json.Encoder(decimal_format="number").encode


def same(sent, stored, *, nested=False):
    """`sent` has a Decimal for every number with a point."""
    if isinstance(sent, dict):
        alike = isinstance(stored, dict) and sent.keys() == stored.keys()
        return alike and all(same(sent[key], stored[key], nested=True) for key in sent)
    if isinstance(sent, list):
        alike = isinstance(stored, list) and len(sent) == len(stored)
        return alike and all(same(*pair, nested=True) for pair in zip(sent, stored, strict=True))
    if isinstance(stored, datetime):
        return sent == stored.astimezone(UTC).isoformat()
    if isinstance(stored, float):
        # The same number once it is printed, in short or with as many digits as were sent.
        digits = len(Decimal(sent).as_tuple().digits)
        return not isinstance(sent, str) and sent in (
            Decimal(repr(stored)),
            Decimal(f"{stored:.{digits - 1}e}"),
        )
    # SQLite stores true as 1.
    return sent == stored and (
        isinstance(sent, bool) == isinstance(stored, bool) or (not nested and stored in (0, 1))
    )


@settings(
    derandomize=True, database=None, deadline=None, max_examples=80, suppress_health_check=list(HealthCheck)
)
@given(batches=st.lists(st.lists(RECORDS, min_size=1, max_size=5), min_size=1, max_size=4))
def test_any_json_arrives_unchanged_or_is_a_dead_letter(rig, batches):
    table = rig.fresh_name()
    sink, sent, dead = rig.sink(table), [], set()
    for batch in batches:
        payloads = [ENCODE({"id": len(sent) + index, **record}) for index, record in enumerate(batch)]
        sent += map(exact_json, payloads)
        causes = sink.send(*payloads)
        assert all(cause.startswith("field ") for cause in causes)
        dead |= {json.loads(letter.payload)["id"] for letter in sink.written.dead_letters}
    rows = {row["id"]: row for row in rig.rows(table)} if rig.exists(table) else {}
    assert sorted([*rows, *dead]) == list(range(len(sent)))
    for number, row in rows.items():
        for field in {*row, *sent[number]}:
            value, stored = sent[number].get(field), row[field]
            if rig.is_sqlite and isinstance(stored, str) and stored != value:
                stored = exact_json(stored)  # JSON in a column that had no type at first.
            assert same(value, stored), field
