"""The quick conversions of integers and timestamps give what Arrow's own would."""

from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headrace.contracts.columns import Column, Kind, Type
from headrace.sinks.files.arrow import Converter

EAST = timezone(timedelta(hours=23, minutes=59))
ZONES = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
CELLS = (st.integers(-(2**63), 2**63 - 1), st.datetimes(timezones=ZONES))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(*CELLS), min_size=1)
    | st.lists(st.tuples(*(st.none() | cell for cell in CELLS)), min_size=1)
)
@example([(-(2**63), datetime.min.replace(tzinfo=EAST)), (2**63 - 1, datetime.max.replace(tzinfo=UTC))])
def test_integers_and_timestamps_are_arrows_own(rows):
    columns = [Column(name=kind, field=kind, type=Type(kind=kind)) for kind in (Kind.INTEGER, Kind.TIMESTAMP)]
    batch = Converter(columns).batch(rows)
    batch.validate(full=True)
    assert batch.to_struct_array().equals(pa.array(rows, pa.struct(batch.schema)))
