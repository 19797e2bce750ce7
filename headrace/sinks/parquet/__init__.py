"""Parquet files in a local folder or on S3. pyarrow is loaded only once a record or S3 needs it."""

from .settings import PARQUET_OPTIONS
from .sink import ParquetSink

__all__ = ["PARQUET_OPTIONS", "ParquetSink"]
