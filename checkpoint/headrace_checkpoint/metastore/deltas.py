"""Reading a stored checkpoint, and applying a delta to it, inside the caller's transaction."""

import json

from headrace_checkpoint.checkpoint import Checkpoint, CheckpointDelta, Mark
from headrace_checkpoint.databases.base import Database
from headrace_checkpoint.positions import Position, format_position, parse_position
from headrace_checkpoint.sequences import BLOCK_BITS, Sequences

# Below the oldest limit on a statement's parameters, SQLite's 999.
_BLOCKS_PER_QUERY = 900


def read_checkpoint(database: Database, ingest: str) -> Checkpoint | None:
    query = "SELECT epoch, topics, truncations, first_name FROM headrace_ingests WHERE ingest = ?"
    found = database.rows(query, (ingest,))
    if not found:
        return None
    [(epoch, topics, truncations, first_name)] = found
    rows = database.rows("SELECT part, position, mark FROM headrace_positions WHERE ingest = ?", (ingest,))
    positions = {partition: parse_position(text) for partition, text, _ in rows if text}
    blocks: dict[str, dict[int, int]] = {}
    query = "SELECT part, block, bitmap FROM headrace_sequences WHERE ingest = ?"
    for partition, block, bits in database.rows(query, (ingest,)):
        blocks.setdefault(partition, {})[block] = int.from_bytes(bits, "little")
    # The block that holds the floor keeps its lower bits until the floor has left it.
    sequences = {
        partition: above
        for partition, stored in blocks.items()
        if (above := Sequences(stored).above(positions.get(partition, (-1,))[0]))
    }
    return Checkpoint(
        epoch=epoch,
        first_name=first_name,
        positions=positions,
        sequences=sequences,
        topics=json.loads(topics),
        marks={partition: _parse_mark(text) for partition, _, text in rows if text},
        truncations={part: list(map(tuple, cuts)) for part, cuts in json.loads(truncations or "{}").items()},
    )


def apply_delta(database: Database, ingest: str, delta: CheckpointDelta) -> bool:
    """False if the delta is refused; the caller must then roll back, since part of it may have applied."""
    # The shared lock keeps a reset from changing the epoch between this check and the commit.
    epochs = database.rows("SELECT epoch FROM headrace_ingests WHERE ingest = ? {share}", (ingest,))
    if epochs != [(delta.epoch,)]:
        return False
    # In partition order, so that two publishes cannot deadlock on each other's rows.
    shared = sorted({*delta.sequences, *delta.floors})
    if not _move_positions(database, ingest, delta):
        return False
    if not all(_add_sequences(database, ingest, partition, delta) for partition in shared):
        return False
    for partition in sorted(delta.marks.keys() - delta.spans.keys()):
        set_mark(database, ingest, partition, delta.marks[partition])
    return True


def skip_to(database: Database, ingest: str, partition: str, position: Position) -> None:
    """Move a partition forward with no publish, under the lock on its ingest.

    Where there is nothing to move over, it is the mark that raised the alarm, and that goes.
    """
    _ensure_rows(database, ingest, [partition])
    query = """UPDATE headrace_positions SET position = ?, mark = CASE WHEN position <> ? THEN mark END
        WHERE ingest = ? AND part = ?"""
    database.run(query, (written := format_position(position), written, ingest, partition))


def store_sequences(database: Database, ingest: str, partition: str, sequences: Sequences) -> None:
    database.run_many(
        """INSERT INTO headrace_sequences VALUES (?, ?, ?, ?)
        ON CONFLICT (ingest, part, block) DO UPDATE SET bitmap = excluded.bitmap""",
        ((ingest, partition, block, _pack(bits)) for block, bits in sequences.blocks.items()),
    )


def _ensure_rows(database: Database, ingest: str, partitions: list[str]) -> None:
    database.run_many(
        "INSERT INTO headrace_positions (ingest, part, position) VALUES (?, ?, '') ON CONFLICT DO NOTHING",
        ((ingest, partition) for partition in partitions),
    )


def _move_positions(database: Database, ingest: str, delta: CheckpointDelta) -> bool:
    spans = sorted(delta.spans.items())
    _ensure_rows(database, ingest, [partition for partition, span in spans if not span.after])
    marks = {partition: _format_mark(mark) for partition, mark in delta.marks.items()}
    moved = database.run_many(
        """UPDATE headrace_positions SET position = ?, mark = coalesce(?, mark), moved_at = {now}
        WHERE ingest = ? AND part = ? AND position = ?""",
        (
            (format_position(through), marks.get(part), ingest, part, format_position(after))
            for part, (after, through) in spans
        ),
    )
    return moved == len(spans)


def set_mark(database: Database, ingest: str, partition: str, mark: Mark) -> None:
    _ensure_rows(database, ingest, [partition])
    where, key = "WHERE ingest = ? AND part = ?", (ingest, partition)
    [(stored,)] = database.rows(f"SELECT mark FROM headrace_positions {where} {{lock}}", key)
    if mark.replaces(_parse_mark(stored) if stored else None):
        database.run(f"UPDATE headrace_positions SET mark = ? {where}", (_format_mark(mark), *key))


def _format_mark(mark: Mark) -> str:
    return f"{format_position(mark.position)} {mark.value}"


def _parse_mark(text: str) -> Mark:
    position, _, value = text.partition(" ")
    return Mark(parse_position(position), value)


def _add_sequences(database: Database, ingest: str, partition: str, delta: CheckpointDelta) -> bool:
    key = (ingest, partition)
    _ensure_rows(database, ingest, [partition])
    # This row's lock makes the publishes of one stream take turns from here to their commit.
    query = "SELECT position FROM headrace_positions WHERE ingest = ? AND part = ? {lock}"
    [(position,)] = database.rows(query, key)
    floor = int(position or -1)
    new = delta.sequences.get(partition, Sequences())
    stored = _read_blocks(database, key, list(new.blocks))
    if new.above(floor) != new or new.overlaps(stored):
        return False
    store_sequences(database, ingest, partition, stored | new)
    if (raised := delta.floors.get(partition, floor)) > floor:
        position = format_position((raised,))
        query = "DELETE FROM headrace_sequences WHERE ingest = ? AND part = ? AND block < ?"
        database.run(query, (*key, (raised + 1) // BLOCK_BITS))
    query = "UPDATE headrace_positions SET position = ?, moved_at = {now} WHERE ingest = ? AND part = ?"
    database.run(query, (position, *key))
    return True


def _read_blocks(database: Database, key: tuple[str, str], wanted: list[int]) -> Sequences:
    blocks = {}
    for start in range(0, len(wanted), _BLOCKS_PER_QUERY):
        some = wanted[start : start + _BLOCKS_PER_QUERY]
        placeholders = ", ".join("?" * len(some))
        query = f"""SELECT block, bitmap FROM headrace_sequences
            WHERE ingest = ? AND part = ? AND block IN ({placeholders})"""
        for block, bits in database.rows(query, (*key, *some)):
            blocks[block] = int.from_bytes(bits, "little")
    return Sequences(blocks)


def _pack(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")
