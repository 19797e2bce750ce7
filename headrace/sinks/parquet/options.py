"""The options of a Parquet sink."""

import re
from collections.abc import Sequence

from headrace.contracts import Option
from headrace.contracts.options import size, text
from headrace.schema.options import SCHEMA_OPTIONS
from headrace.sinks.files.hive import PartitionBy

# S3 copies 5 GiB at most in one request, and a file overshoots its size a little.
_LARGEST_FILE_BYTES = 4 << 30


def _partition_by(value: object) -> PartitionBy:
    dated = re.fullmatch(r"date\((.+)\)", written := text(value))
    return PartitionBy(dated[1], by_date=True) if dated else PartitionBy(written, by_date=False)


def _file_size(value: object) -> int:
    if (size_bytes := size(value)) > _LARGEST_FILE_BYTES:
        raise ValueError("4GiB at most")
    return size_bytes


PARQUET_OPTIONS: Sequence[Option] = (
    Option("file_size", "Publish once a Parquet file has reached this size.", _file_size, "128MB"),
    Option("partition_by", "Put Parquet files in Hive folders, by a field or by date(field).", _partition_by),
    *SCHEMA_OPTIONS,
)
