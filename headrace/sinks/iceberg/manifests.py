"""Writes an Iceberg snapshot: its manifests and their list.

pyiceberg's own snapshot producers retry on a newer table, cannot mark a compaction as one, and merge no
manifests of their own accord. So only its writers of the file formats are used.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyiceberg.conversions import to_bytes
from pyiceberg.io import FileIO
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    read_manifest_list,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.typedef import Record

from headrace.sinks.lake.fields import id_of
from headrace.sinks.lake.table import Commit, LakeTable, NewFile

from .schemas import iceberg_type

# So many small manifests of one partition spec are merged. One with more entries is not small.
MANY_MANIFESTS, _FULL_ENTRIES = 24, 100
_COMPRESSION: Any = "deflate"


def manifests_of(snapshot: Snapshot | None, io: FileIO) -> list[ManifestFile]:
    return list(read_manifest_list(io.new_input(snapshot.manifest_list))) if snapshot else []


def is_live(manifest: ManifestFile) -> bool:
    return manifest.has_added_files() or manifest.has_existing_files()


class SnapshotWriter:
    """For one attempt at a commit. `written` has the paths of the files that it has made."""

    def __init__(self, table: LakeTable, metadata: TableMetadata, schema: Schema, io: FileIO) -> None:
        self._table, self._metadata, self._schema, self._io = table, metadata, schema, io
        self._id = secrets.randbits(63)
        self.written: list[str] = []

    def write(
        self, commit: Commit, manifests: Sequence[ManifestFile], touched: set[str], removed: set[str]
    ) -> Snapshot:
        """`touched` names the manifests that list the files whose locations are `removed`."""
        metadata, parent = self._metadata, self._metadata.current_snapshot()
        live = list(filter(is_live, manifests))
        by_spec: dict[int, list[ManifestFile]] = defaultdict(list)
        for manifest in live:
            entries = (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
            is_small = manifest.content == ManifestContent.DATA and entries < _FULL_ENTRIES
            if is_small or manifest.manifest_path in touched:
                by_spec[manifest.partition_spec_id].append(manifest)
        new, gone = [], []
        if commit.added:
            new.append(self._manifest(metadata.default_spec_id, list(map(self._added, commit.added))))
        for spec_id, candidates in by_spec.items():
            if len(candidates) < MANY_MANIFESTS:
                candidates = [each for each in candidates if each.manifest_path in touched]
            live = [each for each in live if each not in candidates]
            for carried in self._carried(candidates, removed):
                gone += [entry.data_file for entry in carried if entry.status == ManifestEntryStatus.DELETED]
                new.append(self._manifest(spec_id, carried))
        sequence_number, parent_id = metadata.next_sequence_number(), parent.snapshot_id if parent else None
        file = self._io.new_output(self._new_location())
        with write_manifest_list(
            metadata.format_version, file, self._id, parent_id, sequence_number, _COMPRESSION
        ) as writer:
            writer.add_manifests(new + live)
        for path in self.written:
            self._table.folder.sync(path)
        return Snapshot(
            snapshot_id=self._id,
            parent_snapshot_id=parent_id,
            sequence_number=sequence_number,
            manifest_list=file.location,
            summary=_summary(commit, gone, parent),
            schema_id=self._schema.schema_id,
        )

    def _carried(self, manifests: Sequence[ManifestFile], removed: set[str]) -> Iterator[list[ManifestEntry]]:
        """Their entries for the new snapshot, a manifest's worth at a time."""
        entries: list[ManifestEntry] = []
        for manifest in manifests:
            for entry in manifest.fetch_manifest_entry(self._io):
                is_removed = entry.data_file.file_path in removed
                entries.append(
                    ManifestEntry.from_args(
                        status=ManifestEntryStatus.DELETED if is_removed else ManifestEntryStatus.EXISTING,
                        snapshot_id=self._id if is_removed else entry.snapshot_id,
                        sequence_number=entry.sequence_number,
                        file_sequence_number=entry.file_sequence_number,
                        data_file=entry.data_file,
                    )
                )
            if len(entries) >= 10 * _FULL_ENTRIES:
                yield entries
                entries = []
        if entries:
            yield entries

    def _manifest(self, spec_id: int, entries: Sequence[ManifestEntry]) -> ManifestFile:
        spec, file = self._metadata.specs()[spec_id], self._io.new_output(self._new_location())
        version = self._metadata.format_version
        with write_manifest(version, spec, self._schema, file, self._id, _COMPRESSION) as writer:
            for entry in entries:
                writer.add_entry(entry)
        return writer.to_manifest_file()

    def _added(self, file: NewFile) -> ManifestEntry:
        statistics, partitions = file.statistics, self._table.layout.partitions
        columns = {id_of(column.field): column for column in statistics.columns}
        bounds = {
            end: {
                at: to_bytes(iceberg_type(column.field.type), getattr(column, end))
                for at, column in columns.items()
                if getattr(column, end) is not None
            }
            for end in ("least", "most")
        }
        values = (_plain(each.values([text])) for each, text in zip(partitions, file.partition, strict=True))
        data_file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=f"{self._table.folder.uri}/{file.path}",
            file_format=FileFormat.PARQUET,
            partition=Record(*values),
            record_count=statistics.rows,
            file_size_in_bytes=file.size_bytes,
            value_counts=dict.fromkeys(columns, statistics.rows),
            null_value_counts={
                at: column.nulls for at, column in columns.items() if column.nulls is not None
            },
            lower_bounds=bounds["least"],
            upper_bounds=bounds["most"],
        )
        return ManifestEntry.from_args(
            status=ManifestEntryStatus.ADDED, snapshot_id=self._id, data_file=data_file
        )

    def _new_location(self) -> str:
        self.written.append(f"metadata/{self._table.new_name('avro')}")
        return f"{self._table.folder.uri}/{self.written[-1]}"


def _plain(values: pa.Array) -> Any:
    """Iceberg keeps a time as a count from 1970."""
    if pa.types.is_temporal(values.type):
        values = values.view(pa.int32() if pa.types.is_date(values.type) else pa.int64())
    return values[0].as_py()


def _summary(commit: Commit, removed: Sequence[DataFile], parent: Snapshot | None) -> Summary:
    changes = {
        "data-files": (len(commit.added), len(removed)),
        "records": (sum(f.statistics.rows for f in commit.added), sum(f.record_count for f in removed)),
        "files-size": (sum(f.size_bytes for f in commit.added), sum(f.file_size_in_bytes for f in removed)),
    }
    figures = {}
    for name in (*changes, "delete-files", "position-deletes", "equality-deletes"):
        more, fewer = changes.get(name, (0, 0))
        before = parent.summary[f"total-{name}"] if parent and parent.summary else None if parent else "0"
        if before is not None:
            figures[f"total-{name}"] = str(int(before) + more - fewer)
        if more:
            figures[f"added-{name}"] = str(more)
        if fewer:
            figures[f"{'removed' if name == 'files-size' else 'deleted'}-{name}"] = str(fewer)
    return Summary(Operation(commit.operation), **figures)
