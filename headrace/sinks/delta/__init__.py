"""Delta Lake tables, in a local folder or on S3."""

from .sink import DeltaSink

__all__ = ["DeltaSink"]
