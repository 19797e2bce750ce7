"""Reading a stored checkpoint, and applying a delta to it, inside the caller's transaction."""

import json

from .checkpoint import Checkpoint, Delta
from .database import Database
from .positions import format_position, parse_position
from .sequences import BLOCK_BITS, Sequences

# Below the oldest limit on a statement's parameters, SQLite's 999.
_BLOCKS_PER_QUERY = 900


def read_checkpoint(database: Database, ingest: str) -> Checkpoint | None:
    found = database.rows("SELECT epoch, topics FROM headrace_ingests WHERE ingest = ?", (ingest,))
    if not found:
        return None
    [(epoch, topics)] = found
    rows = database.rows("SELECT part, position FROM headrace_positions WHERE ingest = ?", (ingest,))
    positions = {partition: parse_position(text) for partition, text in rows if text}
    blocks: dict[str, dict[int, int]] = {}
    query = "SELECT part, block, bits FROM headrace_sequences WHERE ingest = ?"
    for partition, block, bits in database.rows(query, (ingest,)):
        blocks.setdefault(partition, {})[block] = int.from_bytes(bits, "little")
    # The block that holds the floor keeps its lower bits until the floor has left it.
    sequences = {
        partition: above
        for partition, stored in blocks.items()
        if (above := Sequences(stored).above(positions.get(partition, (-1,))[0]))
    }
    return Checkpoint(epoch=epoch, positions=positions, sequences=sequences, topics=json.loads(topics))


def apply_delta(database: Database, ingest: str, delta: Delta) -> bool:
    """False if the delta is refused; the caller must then roll back, since part of it may have applied."""
    # The shared lock keeps a reset from changing the epoch between this check and the commit.
    epochs = database.rows("SELECT epoch FROM headrace_ingests WHERE ingest = ? {share}", (ingest,))
    if epochs != [(delta.epoch,)]:
        return False
    # In partition order, so that two publishes cannot deadlock on each other's rows.
    shared = sorted({*delta.sequences, *delta.floors})
    return _move_positions(database, ingest, delta) and all(
        _add_sequences(database, ingest, partition, delta) for partition in shared
    )


def _ensure_rows(database: Database, ingest: str, partitions: list[str]) -> None:
    database.run_many(
        "INSERT INTO headrace_positions (ingest, part, position) VALUES (?, ?, '') ON CONFLICT DO NOTHING",
        ((ingest, partition) for partition in partitions),
    )


def _move_positions(database: Database, ingest: str, delta: Delta) -> bool:
    spans = sorted(delta.spans.items())
    _ensure_rows(database, ingest, [partition for partition, span in spans if not span.after])
    moved = database.run_many(
        """UPDATE headrace_positions SET position = ?, published_at = {now}
        WHERE ingest = ? AND part = ? AND position = ?""",
        ((format_position(span.through), ingest, part, format_position(span.after)) for part, span in spans),
    )
    return moved == len(spans)


def _add_sequences(database: Database, ingest: str, partition: str, delta: Delta) -> bool:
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
    database.run_many(
        """INSERT INTO headrace_sequences VALUES (?, ?, ?, ?)
        ON CONFLICT (ingest, part, block) DO UPDATE SET bits = excluded.bits""",
        ((*key, block, _pack(bits)) for block, bits in (stored | new).blocks.items()),
    )
    if (raised := delta.floors.get(partition, floor)) > floor:
        position = format_position((raised,))
        query = "DELETE FROM headrace_sequences WHERE ingest = ? AND part = ? AND block < ?"
        database.run(query, (*key, (raised + 1) // BLOCK_BITS))
    query = "UPDATE headrace_positions SET position = ?, published_at = {now} WHERE ingest = ? AND part = ?"
    database.run(query, (position, *key))
    return True


def _read_blocks(database: Database, key: tuple[str, str], wanted: list[int]) -> Sequences:
    blocks = {}
    for start in range(0, len(wanted), _BLOCKS_PER_QUERY):
        some = wanted[start : start + _BLOCKS_PER_QUERY]
        marks = ", ".join("?" * len(some))
        query = (
            f"SELECT block, bits FROM headrace_sequences WHERE ingest = ? AND part = ? AND block IN ({marks})"
        )
        for block, bits in database.rows(query, (*key, *some)):
            blocks[block] = int.from_bytes(bits, "little")
    return Sequences(blocks)


def _pack(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")
