"""Tables in PostgreSQL and SQLite."""

from .sink import TableSink

__all__ = ["TableSink"]
