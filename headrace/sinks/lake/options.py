"""The options of the Delta Lake and Iceberg sinks, beside those for their Parquet files."""

from collections.abc import Sequence

from headrace.contracts import Option
from headrace.contracts.options import count, duration, flag

_LEAST_RETENTION_S = 600


def _retention(value: object) -> float:
    if (seconds := duration(value)) < _LEAST_RETENTION_S:
        raise ValueError("10m at least, so that no file is deleted while it is being read or committed")
    return seconds


LAKE_OPTIONS: Sequence[Option] = (
    Option(
        "compaction",
        "Merge the table's small files and delete replaced ones. By default if Headrace created the table.",
        flag,
    ),
    Option("retention", "Compaction keeps a replaced file this long, for its readers.", _retention, "6h"),
    Option(
        "keep_versions",
        "Compaction keeps this many versions of the table. By default 1000 in Delta Lake and 50 in Iceberg.",
        count,
    ),
)
