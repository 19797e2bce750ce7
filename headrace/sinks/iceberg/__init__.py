"""Apache Iceberg tables, in any catalog that pyiceberg can load."""

from .sink import IcebergSink

__all__ = ["IcebergSink"]
