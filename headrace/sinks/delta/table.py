"""A Delta table, through deltalake.

The marker is a transaction identifier. deltalake never compares those, and with retries it would apply a
commit to a version that the caller has not seen. So retries are off, and any other commit refuses ours.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, Transaction
from deltalake.exceptions import DeltaError, DeltaProtocolError, TableNotFoundError
from pyarrow.fs import LocalFileSystem

from headrace.sinks.files.hive import PartitionBy
from headrace.sinks.files.places import Place
from headrace.sinks.files.s3 import (
    CONNECT_TIMEOUT_S,
    REQUEST_TIMEOUT_S,
    s3_endpoint,
    s3_filesystem,
    s3_region,
)
from headrace.sinks.files.stores import is_visible
from headrace.sinks.lake.folder import Folder
from headrace.sinks.lake.layout import Layout, Partition, can_partition_by
from headrace.sinks.lake.table import CREATED, OUR_NAME, Commit, DataFile, LakeTable
from headrace_checkpoint import ConfigError, HeadraceError, ThirdPartyUnavailable

from . import history
from .actions import add_action, remove_action
from .schemas import Unsupported, arrow_fields, delta_struct

# Those that ask nothing of a writer of new rows, or only where a property or a column uses them.
_FEATURES = {
    *("appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "deletionVectors"),
    *("generatedColumns", "identityColumns", "invariants", "timestampNtz", "v2Checkpoint", "variantType"),
}
# Every commit reads the entries since the last checkpoint.
_CHECKPOINT_VERSIONS = 10
# deltalake lists the whole log to clean it, and would after every commit.
_CLEANING_VERSIONS = 100
_UNITS_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_OUTAGE = re.compile(r"object ?store|S3 error|LocalFileSystem|os error|not found|timed? ?out", re.IGNORECASE)


class DeltaLakeTable(LakeTable):
    default_keep_versions = 1000
    partitions_by_empty_text = False
    version: int

    def __init__(self, place: Place) -> None:
        self._place = place
        self._handle: DeltaTable | None = None
        self._stamp: tuple[int, int] | None = None  # Of the loaded version's entry in the log.
        self._described: object = None
        self._files: list[DataFile] | None = None
        self._markers: dict[str, int | None] = {}
        # The entry that this one last made, and its markers, which are slow to find in a long log.
        self._committed: tuple[object, dict[str, int | None]] = None, {}
        self._sound: dict[str, int] = {}  # The last version in which a marker was seen to hold.
        self._cleaned_at = 0  # A version.

    @cached_property
    def folder(self) -> Folder:  # type: ignore[override]
        if path := self._place.path:
            return Folder(LocalFileSystem(), str(path), str(path))
        return Folder(s3_filesystem(), f"{self._place.bucket}/{self._place.prefix}", str(self._place))

    def refresh(self) -> bool:
        handle, self._handle = self._handle, None  # So that an error leaves nothing half loaded.
        if handle is not None:
            has_moved = self.folder.stamp(history.entry_path(self.version + 1)) is not None
            if self.folder.stamp(history.entry_path(self.version)) != self._stamp:
                handle, self._sound = None, {}  # The log was cleaned or replaced.
            elif not has_moved:
                self._handle = handle
                return True
        with self._errors():
            if handle is not None:
                handle.update_incremental()
            elif (handle := self._load()) is None:
                return False
            self._describe(handle)
        self._stamp = self.folder.stamp(history.entry_path(self.version))
        entry, markers = self._committed
        self._markers = markers if entry == (self.id, self.version, self._stamp) else {}
        self._handle, self._files = handle, None
        return True

    def check_creatable(self) -> None:
        for path in self.folder.list(recursive=True):
            is_data = path.endswith(".parquet") and is_visible(path)
            if is_data and not OUR_NAME.fullmatch(path.rpartition("/")[2]):
                raise ConfigError(
                    f"{self._place} is no Delta table, but holds Parquet files, which a VACUUM of a new "
                    "table would delete. Name an empty folder, or convert this one to Delta."
                )

    def create(self, schema: pa.Schema, partitions: Sequence[PartitionBy], retention_s: float) -> bool:
        # Checkpoints carry every removed file for this long.
        retention = {"delta.deletedFileRetentionDuration": f"interval {math.ceil(retention_s)} seconds"}
        with self._errors():
            try:
                DeltaTable.create(
                    str(self._place),
                    Schema.from_json(json.dumps(delta_struct(schema))),
                    partition_by=[by.field for by in partitions],
                    configuration={CREATED: "true", **retention},
                    storage_options=self._storage_options(),
                    commit_properties=CommitProperties(max_commit_retries=0),
                    raise_if_key_not_exists=False,
                )
            except DeltaError:
                if self.refresh():
                    return False
                raise
        self.folder.sync(history.entry_path(0))
        return True

    def commit(self, commit: Commit) -> bool:
        handle, marker, partitions = self._loaded, commit.marker, self.layout.partitions
        properties = CommitProperties(
            max_commit_retries=0,
            custom_metadata=marker and {history.MARKER: marker.id},
            app_transactions=marker and [Transaction(_app_id(marker.id), marker.number)],
        )
        changes_rows = commit.operation != "replace"
        actions: list[Any] = [add_action(f, partitions, changes_rows=changes_rows) for f in commit.added]
        schema, mode = handle.schema(), "append"
        cleans = False if self.version % _CLEANING_VERSIONS else None  # None leaves it to the table.
        if commit.schema is not None:
            struct = delta_struct(commit.schema, json.loads(schema.to_json()))
            schema, mode = Schema.from_json(json.dumps(struct)), "overwrite"  # That removes all files itself.
        else:
            actions += [remove_action(f, partitions, changes_rows=changes_rows) for f in commit.removed]
        with self._errors():
            try:
                if commit.schema is not None and commit.operation == "append":
                    self._handle = None  # It moves the handle on.
                    handle.alter.add_columns(schema.fields, commit_properties=properties)
                else:
                    handle.create_write_transaction(
                        actions,
                        mode,
                        schema,
                        [each.name for each in partitions],
                        commit_properties=properties,
                        post_commithook_properties=PostCommitHookProperties(cleanup_expired_logs=cleans),
                    )
            except DeltaError:
                if not self._has_moved():
                    raise
                return False
        self.folder.sync(history.entry_path(self.version + 1))
        # Its version may have been free only because the log has been cleaned that far.
        if self.folder.stamp(history.entry_path(self.version)) != self._stamp:
            return False
        entry = self.id, self.version + 1, self.folder.stamp(history.entry_path(self.version + 1))
        self._committed = entry, self._markers | ({marker.id: marker.number} if marker else {})
        return True

    def marker(self, marker_id: str) -> int | None:
        if marker_id not in self._markers:
            with self._errors():
                self._markers[marker_id] = self._loaded.transaction_version(_app_id(marker_id))
        return self._markers[marker_id]

    def was_rolled_back(self, marker_id: str) -> bool:
        if self.marker(marker_id) is None:
            return False
        if history.was_undone(self.folder, marker_id, self.version, sound=self._sound.get(marker_id, -1)):
            return True
        self._sound = {marker_id: self.version}
        return False

    def files(self) -> Sequence[DataFile]:
        if self._files is None:
            with self._errors():
                actions = pa.table(self._loaded.get_add_actions())
            paths, sizes = actions["path"].to_pylist(), actions["size_bytes"].to_pylist()
            has_values = self.layout.partitions and paths
            values = actions["partition"].to_pylist() if has_values else [{}] * len(paths)
            self._files = [
                DataFile(unquote(path), size, tuple(each.values()), each)
                for path, size, each in zip(paths, sizes, values, strict=True)
            ]
        return self._files

    def objection_to_rewriting(self, *, changes_rows: bool) -> str | None:
        if "deletionVectors" in (self._loaded.protocol().writer_features or ()):
            return "may have deletion vectors"
        for name, words in (("appendOnly", "is append-only"), ("enableChangeDataFeed", "has a change feed")):
            if changes_rows and self.properties.get(f"delta.{name}", "").lower() == "true":
                return words
        if any(re.match(r"/|\w+:/", file.path) for file in self.files()):
            return "has files outside its folder"
        return None

    def expire_versions(self, keep: int, retention_s: float) -> None:
        if self.version >= history.last_checkpoint(self.folder) + _CHECKPOINT_VERSIONS:
            with self._errors():
                self._loaded.create_checkpoint()
            self.folder.sync(f"{history.LOG}/{self.version:020}.checkpoint.parquet")
        is_off = self.properties.get("delta.enableExpiredLogCleanup", "").lower() == "false"
        if is_off or "delta.logRetentionDuration" in self.properties:
            return  # deltalake goes by those itself.
        if self.version > keep and self.version >= self._cleaned_at + keep // 10:
            history.delete_before(self.folder, self.version - keep)
            self._cleaned_at = self.version

    def retention_s(self) -> float:
        written = self.properties.get("delta.deletedFileRetentionDuration", "").lower()
        parts = re.findall(rf"(\d+) +({'|'.join(_UNITS_S)})", written)
        # A week is Delta's default.
        return sum(int(count) * _UNITS_S[unit] for count, unit in parts) if parts else _UNITS_S["week"]

    def referenced(self) -> set[str]:
        return {file.path.rpartition("/")[2] for file in self.files()}

    @property
    def _loaded(self) -> DeltaTable:
        if self._handle is None:
            raise ThirdPartyUnavailable("the table", f"the Delta table {self._place} is being changed")
        return self._handle

    def _has_moved(self) -> bool:
        return (
            self.folder.stamp(history.entry_path(self.version + 1)) is not None
            or self.folder.stamp(history.entry_path(self.version)) != self._stamp
        )

    def _load(self) -> DeltaTable | None:
        # pyarrow's errors tell a wrong key from an outage, and deltalake would create a missing folder.
        if not self.folder.list(history.LOG):
            return None
        try:
            return DeltaTable(str(self._place), storage_options=self._storage_options())
        except TableNotFoundError:
            return None

    def _describe(self, handle: DeltaTable) -> None:
        metadata, schema, protocol = handle.metadata(), handle.schema().to_json(), handle.protocol()
        self.id, self.version, self.properties = str(metadata.id), handle.version(), metadata.configuration
        try:
            if unknown := sorted(set(protocol.writer_features or ()) - _FEATURES):
                raise Unsupported(f"has the feature {unknown[0]}")
            if self.properties.get("delta.columnMapping.mode", "none").lower() != "none":
                raise Unsupported("has column mapping")
            if found := [key for key in self.properties if key.lower().startswith("delta.constraints.")]:
                raise Unsupported(f"has the CHECK constraint {found[0].split('.', 2)[2]!r}")
            if self._described != (schema, metadata.partition_columns):
                self.layout = _layout(schema, metadata.partition_columns)
                self._described = schema, metadata.partition_columns
        except Unsupported as reason:
            raise ConfigError(
                f"the Delta table {self._place} {reason}, which Headrace does not support and will not "
                "bypass. Remove that, or write to another table."
            ) from None

    def _storage_options(self) -> dict[str, str]:
        if self._place.path:
            return {}
        # The pipeline does the waiting.
        options = {
            "max_retries": "1",
            "timeout": f"{REQUEST_TIMEOUT_S}s",
            "connect_timeout": f"{CONNECT_TIMEOUT_S}s",
        }
        if region := s3_region():
            options["aws_region"] = region
        if endpoint := s3_endpoint():
            options |= {"aws_endpoint_url": endpoint, "allow_http": str(endpoint.startswith("http:")).lower()}
        return options

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError) as error:
            # An S3 server's own text follows its status, and can quote a key or a token.
            cause = " ".join(re.sub(r"\x1b\[[0-9;]*m|↳", "", str(error)).partition("<")[0].split())[:500]
            text = f"cannot use the Delta table {self._place}: {cause}"
            if isinstance(error, DeltaProtocolError) or re.search(r"403 Forbidden|os error (13|30)\b", cause):
                raise ConfigError(f"{text}. Fix that and start again; nothing is lost.") from None
            if isinstance(error, OSError) or _OUTAGE.search(cause):
                raise ThirdPartyUnavailable("the table", text) from None
            raise HeadraceError(f"{text}. Fix that and start again; nothing is lost.") from None


def _layout(schema: str, partition_columns: Sequence[str]) -> Layout:
    fields = pa.schema(arrow_fields(json.loads(schema)))
    for name in partition_columns:
        if not can_partition_by(fields.field(name).type):
            raise Unsupported(f"is partitioned by {name!r}, of type {fields.field(name).type}")
    return Layout(fields, tuple(Partition(name, name, fields.field(name).type) for name in partition_columns))


def _app_id(marker_id: str) -> str:
    return f"headrace-{marker_id}"
