"""Where a rival with no sink of its own writes. It loads only the libraries of that sink."""

from collections.abc import Iterable
from typing import Protocol

from benchmarks.rivals.task import Task


class Sink(Protocol):
    def store(self, payloads: Iterable[bytes]) -> None: ...

    def close(self) -> None: ...


class _Nowhere:
    def store(self, payloads: Iterable[bytes]) -> None:
        pass

    def close(self) -> None:
        pass


def open_sink(task: Task) -> Sink:
    if not task.place:
        return _Nowhere()
    read = None
    if task.registry:
        from benchmarks.rivals.avro import Reader

        read = Reader(task.registry)
    if task.to_table:
        from benchmarks.rivals.table import Table

        return Table(task.place, task.name, read)
    from benchmarks.rivals.files import Files

    return Files(task.place, task.name, read)
