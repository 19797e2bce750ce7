"""The options of the sinks that write Parquet files."""

from collections.abc import Sequence

from headrace.contracts import Option
from headrace.contracts.options import choice, size
from headrace.schema.options import SCHEMA_OPTIONS

from .hive import partitioning

# S3 copies 5 GiB at most in one request, and a file overshoots its size a little.
_LARGEST_FILE_BYTES = 4 << 30


def _file_size(value: object) -> int:
    if (size_bytes := size(value)) > _LARGEST_FILE_BYTES:
        raise ValueError("4GiB at most")
    return size_bytes


PARQUET_OPTIONS: Sequence[Option] = (
    Option("file_size", "Publish once a Parquet file has reached this size.", _file_size, "128MB"),
    Option("partition_by", "Put Parquet files in Hive folders, as in country,date(placed).", partitioning),
    Option(
        "nested",
        "What JSON objects and arrays become in Parquet: json or struct.",
        choice("json", "struct"),
        "json",
    ),
    *SCHEMA_OPTIONS,
)
