"""The options of a Parquet sink."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from headrace.contracts import Option
from headrace.contracts.options import duration, size, text
from headrace.formats.blueprint import SCHEMA_OPTIONS

# S3 copies 5 GiB at most in one request, and a file overshoots its size a little.
_LARGEST_FILE_BYTES = 4 << 30
_LONGEST_KEY = 40


class PartitionBy(NamedTuple):
    field: str
    by_date: bool

    @property
    def key(self) -> str:
        """What stands before the = in a folder's name.

        Readers disagree on escapes there, and pyarrow passes over a folder that starts with an underscore.
        """
        word = re.sub(r"[^\w-]", "_", self.field).lstrip("_")[:_LONGEST_KEY] or "partition"
        return f"{word}_date" if self.by_date else word

    def __str__(self) -> str:
        return f"date({self.field})" if self.by_date else self.field


def _partition_by(value: object) -> PartitionBy:
    dated = re.fullmatch(r"date\((.+)\)", written := text(value))
    return PartitionBy(dated[1], by_date=True) if dated else PartitionBy(written, by_date=False)


def _file_size(value: object) -> int:
    if (size_bytes := size(value)) > _LARGEST_FILE_BYTES:
        raise ValueError("4GiB at most")
    return size_bytes


PARQUET_OPTIONS: Sequence[Option] = (
    Option("file_size", "Publish once a Parquet file has reached this size.", _file_size, "128MB"),
    Option("commit_interval", "Publish Parquet files this long after their first record.", duration, "60s"),
    Option("partition_by", "Put Parquet files in Hive folders, by a field or by date(field).", _partition_by),
    *SCHEMA_OPTIONS,
)
