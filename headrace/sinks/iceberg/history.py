"""What an Iceberg table's snapshots tell: whether a commit was undone, and which of them can go."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot


class StoredMarker(NamedTuple):
    """A marker's number, with the snapshot that set it and that snapshot's place among the table's."""

    number: int
    snapshot_id: int
    order: int

    @classmethod
    def parse(cls, text: str) -> "StoredMarker":
        return cls(*map(int, text.split(",")))

    def __str__(self) -> str:
        return ",".join(map(str, self))


def order_of(snapshot: Snapshot) -> int:
    """Format 1 has no sequence numbers."""
    return snapshot.sequence_number or snapshot.timestamp_ms


def ancestors(metadata: TableMetadata, snapshot_id: int | None) -> Iterator[Snapshot]:
    snapshots = {snapshot.snapshot_id: snapshot for snapshot in metadata.snapshots}
    while snapshot_id in snapshots:
        yield (snapshot := snapshots[snapshot_id])
        snapshot_id = snapshot.parent_snapshot_id


def was_undone(metadata: TableMetadata, marker: StoredMarker) -> bool:
    """Whether the current snapshot is known not to descend from the marker's. Expiry alone is no sign."""
    oldest = None
    for oldest in ancestors(metadata, metadata.current_snapshot_id):
        if oldest.snapshot_id == marker.snapshot_id:
            return False
        if order_of(oldest) < marker.order:
            return True
    if oldest is None:
        return True
    # With no snapshot missing in between, the line did not end through expiry: the table was replaced.
    between = sum(marker.order <= order_of(each) < order_of(oldest) for each in metadata.snapshots)
    return between == order_of(oldest) - marker.order


def expired(metadata: TableMetadata, keep: int, before_ms: float) -> list[int]:
    """The ids of the snapshots past the newest `keep`, or that were superseded before a time.

    Tags, other branches and snapshots that are not on the main branch stay.
    """
    properties, line = metadata.properties, list(ancestors(metadata, metadata.current_snapshot_id))
    least = int(properties.get("history.expire.min-snapshots-to-keep", 1))
    held = {ref.snapshot_id for ref in metadata.refs.values()}
    for name, ref in metadata.refs.items():
        if name != "main" and ref.snapshot_ref_type == "branch":
            held |= {each.snapshot_id for each in ancestors(metadata, ref.snapshot_id)}
    found = [
        snapshot.snapshot_id
        for at, (newer, snapshot) in enumerate(pairwise(line), 1)
        if at >= least and (at >= keep or newer.timestamp_ms < before_ms)
    ]
    return [each for each in found if each not in held]
