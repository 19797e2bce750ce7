"""An Iceberg table, through pyiceberg's catalogs.

The marker is a table property, which outlives the expiry of snapshots. It is set in the commit that adds the
snapshot, and the catalog refuses that unless the main branch is still where it was loaded.
"""

import itertools
import json
import math
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from pyiceberg import exceptions, transforms
from pyiceberg.catalog import Catalog
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import FileFormat, ManifestContent, ManifestFile
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.name_mapping import create_mapping_from_schema
from pyiceberg.table.refs import SnapshotRefType

from headrace.sinks.files.hive import PartitionBy
from headrace.sinks.lake.fields import id_of
from headrace.sinks.lake.folder import Folder
from headrace.sinks.lake.layout import Layout
from headrace.sinks.lake.table import CREATED, Commit, DataFile, LakeTable
from headrace_checkpoint import ConfigError

from . import history
from .catalogs import catalog_errors, open_catalog, settings_of
from .manifests import SnapshotWriter, is_live, manifests_of
from .partitions import TIME_TRANSFORMS, partitions_of
from .schemas import NOTES, Unsupported, arrow_field, iceberg_fields, next_schema, notes_of, numbered

_NEW_TABLE = {
    CREATED: "true",
    "format-version": "2",
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "50",
}
_BRANCH_LIMITS = ("min_snapshots_to_keep", "max_snapshot_age_ms", "max_ref_age_ms")
_MAX_AGE = "history.expire.max-snapshot-age-ms"


class IcebergTable(LakeTable):
    default_keep_versions = 50
    data_prefix = "data/"

    def __init__(self, catalog: str, identifier: tuple[str, ...]) -> None:
        self._catalog_name, self._identifier = catalog, identifier
        self.version = None
        self._described: object = None
        self._place: object = None
        self._manifests: list[ManifestFile] | None = None
        # The files of the current snapshot's manifests, each with its location, by the manifest's.
        self._entries: dict[str, list[tuple[str, DataFile]]] = {}

    def refresh(self) -> bool:
        with self._errors():
            try:
                table = self._catalog.load_table(self._identifier)
            except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
                return False
            self._take(table)
        return True

    def check_creatable(self) -> None:
        if self._catalog.properties.get("warehouse") or type(self._catalog).__name__ != "SqlCatalog":
            return
        with self._errors():
            namespace = self._identifier[:-1]
            if self._catalog.namespace_exists(
                namespace
            ) and "location" in self._catalog.load_namespace_properties(namespace):
                return
        raise ConfigError(
            f"the Iceberg catalog {self._catalog_name!r} has no place for a new table. Set its warehouse, as "
            f"in PYICEBERG_CATALOG__{self._catalog_name.upper()}__WAREHOUSE=file:///srv/lake."
        )

    def has_transform(self, by: PartitionBy, source: pa.DataType) -> bool:
        return bool(pa.types.is_timestamp(source) or (pa.types.is_date(source) and by.unit != "hour"))

    def with_ids(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema(numbered(schema, itertools.count(self._table.metadata.last_column_id + 1)))

    def create(self, schema: pa.Schema, partitions: Sequence[PartitionBy], retention_s: float) -> bool:
        fields = pa.schema(numbered(schema, itertools.count(1)))
        spec = [
            PartitionField(
                id_of(fields.field(by.field)) or 0,
                1000 + at,
                TIME_TRANSFORMS[by.unit] if by.unit else transforms.IdentityTransform(),
                by.key if by.unit else by.field,
            )
            for at, by in enumerate(partitions)
        ]
        properties = {**_NEW_TABLE, NOTES: json.dumps(notes_of(fields))}
        with self._errors():
            try:
                if not self._catalog.namespace_exists(namespace := self._identifier[:-1]):
                    self._catalog.create_namespace_if_not_exists(namespace)
                made = Schema(*iceberg_fields(fields, None))
                table = self._catalog.create_table(
                    self._identifier, made, partition_spec=PartitionSpec(*spec), properties=properties
                )
            except (exceptions.TableAlreadyExistsError, exceptions.CommitFailedException):
                return False
            self._take(table)
        self._sync(table.metadata_location)
        return True

    def commit(self, commit: Commit) -> bool:
        metadata, schema = self._table.metadata, self._table.schema()
        updates: list[Any] = []
        properties = {}
        requirements: list[Any] = [
            update.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
            update.AssertDefaultSpecId(default_spec_id=metadata.default_spec_id),
        ]
        if commit.schema is not None:
            schema = next_schema(commit.schema, schema, max(each.schema_id for each in metadata.schemas) + 1)
            updates += [update.AddSchemaUpdate(schema=schema), update.SetCurrentSchemaUpdate(schema_id=-1)]
            requirements.append(
                update.AssertLastAssignedFieldId(last_assigned_field_id=metadata.last_column_id)
            )
            properties[NOTES] = json.dumps(notes_of(commit.schema))
        writer = SnapshotWriter(self, metadata, schema, self._io)
        if commit.schema is None or commit.removed:
            with self._errors():
                paths = {file.path for file in commit.removed}
                entries = self._live_entries().items() if paths else ()
                found = [(name, at) for name, files in entries for at, file in files if file.path in paths]
                touched, removed = {name for name, _ in found}, {location for _, location in found}
                snapshot = writer.write(commit, self._current_manifests(), touched, removed)
            main = metadata.refs.get("main")
            limits: dict[str, Any] = {limit: getattr(main, limit, None) for limit in _BRANCH_LIMITS}
            updates += [
                update.AddSnapshotUpdate(snapshot=snapshot),
                update.SetSnapshotRefUpdate(
                    ref_name="main",
                    type=SnapshotRefType.BRANCH,
                    snapshot_id=snapshot.snapshot_id,
                    **limits,
                ),
            ]
            if marker := commit.marker:
                stored = history.StoredMarker(marker.number, snapshot.snapshot_id, history.order_of(snapshot))
                properties[_property(marker.id)] = str(stored)
        if properties:
            updates.append(update.SetPropertiesUpdate(updates=properties))
        return self._send(updates, requirements)

    def marker(self, marker_id: str) -> int | None:
        text = self.properties.get(_property(marker_id))
        return history.StoredMarker.parse(text).number if text else None

    def was_rolled_back(self, marker_id: str) -> bool:
        text = self.properties.get(_property(marker_id))
        return bool(text and history.was_undone(self._table.metadata, history.StoredMarker.parse(text)))

    def files(self) -> Sequence[DataFile]:
        with self._errors():
            return [file for files in self._live_entries().values() for _, file in files]

    def objection_to_rewriting(self, *, changes_rows: bool) -> str | None:
        with self._errors():
            if any(
                each.content == ManifestContent.DELETES and is_live(each)
                for each in self._current_manifests()
            ):
                return "has delete files, which the engine that wrote them can rewrite away"
        if any(not file.path for file in self.files()):
            return "has files that are not Parquet, or lie outside its location"
        mapping = self._table.name_mapping()
        if mapping and not _names(mapping.root) <= _names(
            create_mapping_from_schema(self._table.schema()).root
        ):
            return "has imported files with columns that were renamed or dropped since"
        return None

    def expire_versions(self, keep: int, retention_s: float) -> None:
        if self.retention_s() == math.inf:
            return
        if _MAX_AGE in self.properties:
            keep, retention_s = len(self._table.metadata.snapshots), int(self.properties[_MAX_AGE]) / 1000
        before_ms = (time.time() - retention_s) * 1000
        # A tenth at a time, since each expiry is a commit.
        if history.expired(self._table.metadata, keep + keep // 10, before_ms - retention_s * 100):
            ids = history.expired(self._table.metadata, keep, before_ms)
            self._send([update.RemoveSnapshotsUpdate(snapshot_ids=ids)], [])

    def retention_s(self) -> float:
        return math.inf if self.properties.get("gc.enabled", "").lower() == "false" else 0

    def referenced(self) -> set[str]:
        locations, seen = set(), set()
        with self._errors():
            for snapshot in self._table.metadata.snapshots:
                locations.add(snapshot.manifest_list)
                for manifest in manifests_of(snapshot, self._io):
                    if manifest.manifest_path not in seen:
                        seen.add(manifest.manifest_path)
                        locations |= {
                            each.data_file.file_path for each in manifest.fetch_manifest_entry(self._io)
                        }
        return {location.rpartition("/")[2] for location in locations | seen}

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return settings_of(self._catalog_name)

    @cached_property
    def _catalog(self) -> Catalog:
        return open_catalog(self._catalog_name, self._settings)

    def _errors(self) -> AbstractContextManager[None]:
        return catalog_errors(self._catalog_name, self._settings)

    def _send(self, updates: Sequence[Any], requirements: Sequence[Any]) -> bool:
        table, main = self._table, self._table.metadata.refs.get("main")
        fences = (
            update.AssertTableUUID(uuid=table.metadata.table_uuid),
            update.AssertRefSnapshotId(ref="main", snapshot_id=main.snapshot_id if main else None),
        )
        with self._errors():
            try:
                answer = self._catalog.commit_table(table, (*fences, *requirements), tuple(updates))
            except (exceptions.CommitFailedException, exceptions.NoSuchTableError):
                return False
            except (ValueError, exceptions.BadRequestError):
                # Catalogs say so for a sequence number that a rollback or another branch has used up.
                if self.refresh() and self.version == table.metadata_location:
                    raise
                return False
        self._sync(answer.metadata_location)
        if self.properties.get("write.metadata.delete-after-commit.enabled", "").lower() == "true":
            kept = {entry.metadata_file for entry in answer.metadata.metadata_log}
            for entry in table.metadata.metadata_log:
                if entry.metadata_file not in kept and (path := self._inside(entry.metadata_file)):
                    self.folder.delete(path)
        return True

    def _sync(self, location: str) -> None:
        if path := self._inside(location):
            self.folder.sync(path)

    def _inside(self, location: str) -> str:
        """A path in the folder, or "" for a location outside it."""
        path, root = _without_scheme(location), _without_scheme(self.folder.uri) + "/"
        return path.removeprefix(root) if path.startswith(root) else ""

    def _take(self, table: Table) -> None:
        metadata = table.metadata
        if self._place != (place := (metadata.location, table.io.properties)):  # Credentials can be renewed.
            self._io = PyArrowFileIO(table.io.properties)
            scheme, netloc, root = self._io.parse_location(metadata.location, self._io.properties)
            self.folder, self._place = (
                Folder(self._io.fs_by_scheme(scheme, netloc), root, metadata.location),
                place,
            )
        if table.metadata_location == self.version:
            return
        self.version = None
        described = (table.schema(), table.spec(), metadata.format_version, metadata.properties.get(NOTES))
        if self._described != described:
            self.layout, self._described, self._entries = self._layout(table), described, {}
        self._table, self._manifests = table, None
        self.id, self.version, self.properties = (
            str(metadata.table_uuid),
            table.metadata_location,
            metadata.properties,
        )

    def _layout(self, table: Table) -> Layout:
        try:
            if table.metadata.format_version > 2:
                raise Unsupported(f"has format version {table.metadata.format_version}")
            if "encryption.key-id" in table.properties:
                raise Unsupported("is encrypted")
            notes = json.loads(table.properties.get(NOTES, "{}"))
            fields = pa.schema(map(partial(arrow_field, notes=notes), table.schema().fields))
            return Layout(fields, partitions_of(table.spec(), table.schema()))
        except Unsupported as reason:
            raise ConfigError(
                f"the Iceberg table {'.'.join(self._identifier)} {reason}, which Headrace does not support "
                "and will not bypass. Remove that, or write to another table."
            ) from None

    def _current_manifests(self) -> list[ManifestFile]:
        if self._manifests is None:
            self._manifests = manifests_of(self._table.current_snapshot(), self._io)
        return self._manifests

    def _live_entries(self) -> dict[str, list[tuple[str, DataFile]]]:
        known = self._entries
        self._entries = {
            each.manifest_path: known.get(each.manifest_path) or self._read(each)
            for each in self._current_manifests()
            if each.content == ManifestContent.DATA and is_live(each)
        }
        return self._entries

    def _read(self, manifest: ManifestFile) -> list[tuple[str, DataFile]]:
        spec, names = (
            self._table.specs()[manifest.partition_spec_id],
            {id_of(f): f.name for f in self.layout.schema},
        )
        plain = {
            at: names[field.source_id]
            for at, field in enumerate(spec.fields)
            if isinstance(field.transform, transforms.IdentityTransform) and field.source_id in names
        }
        found = []
        for entry in manifest.fetch_manifest_entry(self._io):
            file = entry.data_file
            values = tuple(file.partition[at] for at in range(len(spec.fields)))
            path = self._inside(file.file_path) if file.file_format == FileFormat.PARQUET else ""
            constants = {name: values[at] for at, name in plain.items()}
            found.append(
                (file.file_path, DataFile(path, file.file_size_in_bytes, (spec.spec_id, values), constants))
            )
        return found


def _property(marker_id: str) -> str:
    return f"headrace.marker.{marker_id}"


def _without_scheme(location: str) -> str:
    return re.sub(r"^[a-z][a-z0-9]*:", "", location).strip("/")


def _names(fields: Sequence[Any]) -> set[tuple[int | None, str]]:
    """Each field's id with each name that it has in a name mapping."""
    return {(each.field_id, name) for each in fields for name in each.names}.union(
        *(_names(each.fields) for each in fields)
    )
