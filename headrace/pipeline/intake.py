"""Which of the records that a reader returned are new, and the delta that they make.

A reader may repeat anything, in any order. So this one function is both the intake and the trim after a
conflict: it measures a batch against the newest checkpoint known, whoever published that.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter, lt

from headrace.contracts import Chunk
from headrace.contracts.records import Consecutive
from headrace_checkpoint import Checkpoint, CheckpointDelta, Mark, Position, Sequences, Span


def admit(
    received: Sequence[Chunk], checkpoint: Checkpoint, *, ordered: bool
) -> tuple[list[Chunk], CheckpointDelta]:
    """The records that `checkpoint` does not cover, each once, and a delta that it accepts."""
    admitted, delta = (_admit_ordered if ordered else _admit_shared)(received, checkpoint)
    marks = latest_marks(received)
    new = {part: mark for part, mark in marks.items() if mark.replaces(checkpoint.marks.get(part))}
    return admitted, replace(delta, marks=new) if new else delta


def latest_marks(chunks: Sequence[Chunk]) -> dict[str, Mark]:
    marks: dict[str, Mark] = {}
    for chunk in chunks:
        if chunk.mark is not None and chunk.mark.replaces(marks.get(chunk.partition)):
            marks[chunk.partition] = chunk.mark
    return marks


def index_of_highest(positions: Sequence[Position]) -> int:
    return len(positions) - 1 if isinstance(positions, Consecutive) else positions.index(max(positions))


def _admit_ordered(received: Sequence[Chunk], checkpoint: Checkpoint) -> tuple[list[Chunk], CheckpointDelta]:
    admitted = []
    highest: dict[str, Position] = {}
    for chunk in received:
        high = highest.get(chunk.partition, checkpoint.position(chunk.partition))
        if new := _rising_above(chunk, high):
            admitted.append(new)
            high = new.positions[-1]
        highest[chunk.partition] = max(high, chunk.through)
    spans = {
        partition: Span(checkpoint.position(partition), high)
        for partition, high in highest.items()
        if high > checkpoint.position(partition)
    }
    return admitted, CheckpointDelta(epoch=checkpoint.epoch, spans=spans)


def _rises(positions: Sequence[Position]) -> bool:
    return isinstance(positions, Consecutive) or all(map(lt, positions, islice(positions, 1, None)))


def _rising_above(chunk: Chunk, high: Position) -> Chunk:
    positions = chunk.positions
    if not positions or (positions[0] > high and _rises(positions)):
        return chunk
    kept = []
    for index, position in enumerate(positions):
        if position > high:
            kept.append(index)
            high = position
    return chunk.select(kept)


def _admit_shared(received: Sequence[Chunk], checkpoint: Checkpoint) -> tuple[list[Chunk], CheckpointDelta]:
    admitted = []
    held: dict[str, Sequences] = {}
    floors: dict[str, int] = {}
    for chunk in received:
        partition = chunk.partition
        if chunk.through and chunk.through[0] > floors.get(partition, checkpoint.floor(partition)):
            floors[partition] = chunk.through[0]
        earlier = held.get(partition, Sequences())
        new, sequences = _unseen(chunk, checkpoint, earlier)
        if new:
            admitted.append(new)
            held[partition] = earlier | sequences
    return admitted, CheckpointDelta(epoch=checkpoint.epoch, sequences=held, floors=floors)


def _unseen(chunk: Chunk, checkpoint: Checkpoint, held: Sequences) -> tuple[Chunk, Sequences]:
    positions = chunk.positions
    numbers = positions.numbers if isinstance(positions, Consecutive) else list(map(itemgetter(0), positions))
    sequences = Sequences.of(numbers)
    is_new = checkpoint.accepts(
        CheckpointDelta(epoch=checkpoint.epoch, sequences={chunk.partition: sequences})
    )
    if is_new and len(sequences) == len(numbers) and not sequences.overlaps(held):
        return chunk, sequences
    first_seen: dict[int, int] = {}
    for index, number in enumerate(numbers):
        if number not in held and not checkpoint.covers(chunk.partition, (number,)):
            first_seen.setdefault(number, index)
    return chunk.select(list(first_seen.values())), Sequences.of(first_seen)
