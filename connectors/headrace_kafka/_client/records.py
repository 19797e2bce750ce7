"""Records that the kernel has split. None is an object until someone asks for it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import headrace_kernel

from .batches import Record

_value = attrgetter("value")


class Records(Sequence[Any]):
    """Sliced and extended as a list is. Each run has the kernel's `Envelopes`, or aiokafka's records."""

    def __init__(self, values: Sequence[bytes | None] = (), source: Any = None) -> None:
        self.values = headrace_kernel.native.Payloads()
        self.values.extend(values)
        # For each run: its first index here, and its source with the index here of the source's first.
        self.starts = [0] if values else []
        self.sources = [(source, 0)] if values else []

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int or index < 0:
            index = range(len(self.values))[index]
            if isinstance(index, range):
                return self._slice(index) if index.step == 1 else [self[each] for each in index]
        value = self.values[index]
        source, first = self.sources[bisect_right(self.starts, index) - 1]
        if isinstance(source, list):
            return source[index - first]
        offset, timestamp, key, headers = source.get(index - first)
        return Record(offset, timestamp, key, value, headers)

    def __iadd__(self, more: Sequence[Any]) -> "Records":
        other = more if isinstance(more, Records) else Records(values_of(more), list(more))
        shift = len(self.values)
        self.starts += [start + shift for start in other.starts]
        self.sources += [(source, first + shift) for source, first in other.sources]
        self.values.extend(other.values)
        return self

    def header_names(self) -> frozenset[str] | None:
        names: set[str] = set()
        for source, _ in self.sources:
            if isinstance(source, list) or (its := source.header_names()) is None:
                return None
            names.update(its)
        return frozenset(names)

    def _slice(self, indexes: range) -> "Records":
        part, start = Records(), indexes.start
        if indexes:
            runs = slice(bisect_right(self.starts, start) - 1, bisect_left(self.starts, indexes.stop))
            part.values = self.values[start : indexes.stop]
            part.starts = [max(each - start, 0) for each in self.starts[runs]]
            part.sources = [(source, first - start) for source, first in self.sources[runs]]
        return part


def values_of(records: Sequence[Any]) -> Sequence[bytes | None]:
    return records.values if isinstance(records, Records) else list(map(_value, records))


def no_records() -> Any:
    """What records are gathered in."""
    return Records() if headrace_kernel.is_active else []
