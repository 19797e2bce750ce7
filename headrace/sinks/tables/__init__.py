"""The sink that stores rows in a table of SQLite or PostgreSQL."""

from .sink import TABLE_OPTIONS, TableSink

__all__ = ["TABLE_OPTIONS", "TableSink"]
