"""Has the kernel turn a slice's payloads straight into what a sink stores."""

from collections.abc import Sequence
from itertools import chain, pairwise

import headrace_kernel
from headrace.contracts.changes import Encoded, Encoding
from headrace.contracts.columns import DEFAULT, Column, Row
from headrace.formats.base import FastPath, Read
from headrace.formats.decoder import Decoder
from headrace.formats.native import native_read

from .layout import Layout

# With more doubts than one in so many, Python's own fast path is the quicker way for a slice.
_MOST_DOUBTED_ONE_IN = 4


class SliceEncoder:
    """For the reads of one fast path. A column that mostly takes its default is left out of the rows."""

    def __init__(
        self, decoder: Decoder, layout: Layout, fast_path: FastPath, reads: Sequence[Read], encoding: Encoding
    ) -> None:
        self.encoding = encoding
        self._decoder, self._layout, self._fast_path = decoder, layout, fast_path
        # A record that has something for the overflow column has a field that no read takes.
        overflow = [Read(column, None) for column in layout.columns[len(layout.fields) :]]
        self._kept = [*(read for read in reads if read.is_kept), *overflow]
        self._ignored = [read for read in reads if not read.is_kept]
        absent = [read.column for read in self._kept if read.column.has_default and not read.path]
        self._compile(absent if encoding is Encoding.COPY else [])

    def _compile(self, defaults: Sequence[Column]) -> None:
        self._defaults = defaults
        kept = [read for read in self._kept if read.column not in defaults]
        self._columns = [read.column for read in kept]
        reads = [native_read(read, *self._layout.declaration(read.column)) for read in kept]
        self._encoder = headrace_kernel.native.Encoder(
            [*reads, *map(native_read, self._ignored)],
            self.encoding,
            min(self._decoder.format.settings["max_depth"], 2**31),
            min(self._decoder.max_record_bytes, 2**31),
        )

    def encode(
        self, start: int, payloads: headrace_kernel.PayloadList
    ) -> tuple[Encoded, dict[int, int]] | None:
        """The rows, and by its index the place among them of each payload in doubt. None if many are."""
        data, doubts = self._encoder.encode(payloads)
        if doubts and self._fast_path.add_writers(
            self._encoder, filter(None, (payloads[i] for i, _ in doubts))
        ):
            data, doubts = self._encoder.encode(payloads)
        if len(doubts) * _MOST_DOUBTED_ONE_IN > len(payloads):
            return None
        numbers: Sequence[int] = range(start, start + len(payloads))
        if doubts:
            ends = [-1, *(index for index, _ in doubts), len(payloads)]
            numbers = list(chain.from_iterable(numbers[a + 1 : b] for a, b in pairwise(ends)))
        return Encoded(self._columns, data, numbers), dict(doubts)

    def learn(self, rows: Sequence[Row]) -> None:
        """Be shown the rows of a slice that it passed over."""
        if self.encoding is Encoding.COPY:
            defaults = [
                read.column
                for at, read in enumerate(self._kept)
                if read.column.has_default and 2 * sum(row[at] is DEFAULT for row in rows) > len(rows)
            ]
            if rows and defaults != self._defaults:
                self._compile(defaults)
