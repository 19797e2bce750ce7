"""Where a rival writes. It loads only the libraries of that sink."""

from collections.abc import Iterable
from typing import Protocol

BATCH = 10_000


class Sink(Protocol):
    def store(self, payloads: Iterable[bytes]) -> None: ...

    def close(self) -> None: ...


def open_sink(place: str, name: str) -> Sink:
    """`place` is a database's URL, or a folder for Parquet."""
    if "://" in place:
        from benchmarks.rivals.table import Table

        return Table(place, name)
    from benchmarks.rivals.files import Files

    return Files(place, name)
