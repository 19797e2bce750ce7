"""Parquet files in a local folder or on S3. pyarrow is loaded only once a record or S3 needs it."""

from .sink import ParquetSink

__all__ = ["ParquetSink"]
