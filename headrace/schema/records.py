"""Numbers the records of a batch, across its chunks."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from headrace.contracts import Chunk
from headrace_checkpoint import DeadLetter
from headrace_kernel import PayloadList, copy_of

# Few enough to stay in the processor's cache, and enough to outweigh Arrow's cost for each column of a slice.
_SLICE_RECORDS, _SLICE_BYTES = 1024, 1 << 20


class Records:
    """The records of several chunks, numbered from 0 in their order."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks
        self._starts = [0, *accumulate(map(len, chunks))]
        self.payload_bytes = sum(chunk.payload_bytes() for chunk in chunks)

    def __len__(self) -> int:
        return self._starts[-1]

    def slices(self, most: int = _SLICE_RECORDS) -> Iterator[tuple[int, PayloadList]]:
        """The payloads, a few at a time, with the number of the first."""
        most = min(_SLICE_BYTES * len(self) // max(self.payload_bytes, 1) + 1, most)
        first = 0
        some: PayloadList = []
        for chunk in self._chunks:
            done = 0
            while more := chunk.payloads[done : done + most - len(some)]:
                if some:
                    some.extend(more)
                else:
                    some = copy_of(more)
                done += len(more)
                if len(some) == most:
                    yield first, some
                    first, some = first + most, []
        if some:
            yield first, some

    def with_header(self, name: str) -> list[int]:
        """The numbers of the records that have such a header."""
        return [
            start + index
            for start, chunk in zip(self._starts, self._chunks, strict=False)
            if chunk.header_names is None or name in chunk.header_names
            for index in range(len(chunk))
            if any(its == name for its, _ in chunk.envelope(index).headers)
        ]

    def locate(self, number: int) -> tuple[Chunk, int]:
        which = bisect_right(self._starts, number) - 1
        return self._chunks[which], number - self._starts[which]

    def dead_letters(self, causes: Mapping[int, str]) -> list[DeadLetter]:
        return [Chunk.dead_letter(*self.locate(number), causes[number]) for number in sorted(causes)]
