"""The scattered sequence numbers that pipelines have published from a shared stream.

They are kept as bitmaps of fixed blocks rather than as a list of ranges. A subject filter can make every
record a range of its own; with blocks, a publish touches only those that its own records fall in, however
many ranges have piled up elsewhere.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

# Part of the stored format.
BLOCK_BITS = 4096


@dataclass(frozen=True, slots=True)
class Sequences:
    """An immutable set of sequence numbers. No block is ever empty."""

    blocks: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, numbers: Iterable[int]) -> "Sequences":
        blocks: dict[int, int] = {}
        for first, last in _runs(numbers):
            for block in range(first // BLOCK_BITS, last // BLOCK_BITS + 1):
                base = block * BLOCK_BITS
                low, high = max(first - base, 0), min(last - base, BLOCK_BITS - 1)
                blocks[block] = blocks.get(block, 0) | (2 << high) - (1 << low)
        return cls(blocks)

    def __contains__(self, number: int) -> bool:
        block, bit = divmod(number, BLOCK_BITS)
        return bool(self.blocks.get(block, 0) >> bit & 1)

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self.blocks.values())

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def __iter__(self) -> Iterator[int]:
        for block, bits in sorted(self.blocks.items()):
            digits = reversed(f"{bits:b}")
            yield from (number for number, digit in enumerate(digits, block * BLOCK_BITS) if digit == "1")

    def __or__(self, other: "Sequences") -> "Sequences":
        merged = {block: bits | self.blocks.get(block, 0) for block, bits in other.blocks.items()}
        return Sequences({**self.blocks, **merged})

    def __le__(self, other: "Sequences") -> bool:
        return not any(bits & ~other.blocks.get(block, 0) for block, bits in self.blocks.items())

    def overlaps(self, other: "Sequences") -> bool:
        return any(bits & other.blocks.get(block, 0) for block, bits in self.blocks.items())

    def above(self, floor: int) -> "Sequences":
        """Those greater than `floor`."""
        edge, covered = divmod(floor + 1, BLOCK_BITS)
        kept = {block: bits for block, bits in self.blocks.items() if block > edge}
        if bits := self.blocks.get(edge, 0) >> covered << covered:
            kept[edge] = bits
        return Sequences(kept)

    def through(self, last: int) -> "Sequences":
        """Those up to and including `last`."""
        beyond = self.above(last).blocks
        return Sequences({b: kept for b, bits in self.blocks.items() if (kept := bits ^ beyond.get(b, 0))})

    def gaps(self, after: int, through: int) -> Iterator[tuple[int, int]]:
        """The ranges that it lacks from just above `after` to `through`, in order, both ends included."""
        first = after + 1
        for block in sorted(self.blocks):
            base = block * BLOCK_BITS
            while first <= through and (bits := self.blocks[block] >> max(first - base, 0)):
                lowest = (bits & -bits).bit_length() - 1
                present = max(first, base) + lowest
                if present > first:
                    yield first, min(present - 1, through)
                run = bits >> lowest
                first = present + (run ^ (run + 1)).bit_length() - 1
        if first <= through:
            yield first, through


def _runs(numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    if isinstance(numbers, range) and numbers and numbers.step == 1:
        yield numbers[0], numbers[-1]
        return
    if not (ordered := sorted(numbers)):
        return
    first = last = ordered[0]
    for number in ordered:
        if number > last + 1:
            yield first, last
            first = number
        last = number
    yield first, last
