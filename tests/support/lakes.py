"""A Delta or an Iceberg table as its other users see it: through the format's own library."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pyarrow as pa


class DeltaLake:
    name = "delta"

    def __init__(self, place: object, environment: Mapping[str, str] | None = None) -> None:
        """`place` is a path or an s3:// URL, and `environment` has the AWS settings for that."""
        self.place, self.environment = str(place), dict(environment or {})
        self.url = f"delta+{place}" if environment else f"delta:///{place}"
        self.folder = None if environment else Path(place)
        self.storage = environment and {
            "aws_endpoint_url": environment["AWS_ENDPOINT_URL_S3"],
            "aws_region": environment["AWS_REGION"],
            "aws_access_key_id": environment["AWS_ACCESS_KEY_ID"],
            "aws_secret_access_key": environment["AWS_SECRET_ACCESS_KEY"],
            "allow_http": "true",
        }

    def table(self, version=None):
        from deltalake import DeltaTable
        from deltalake.exceptions import TableNotFoundError

        if self.folder and not (self.folder / "_delta_log").exists():
            return None
        try:
            return DeltaTable(self.place, version, storage_options=self.storage)
        except TableNotFoundError:
            return None

    def arrow(self, version: int | None = None) -> pa.Table:
        table = self.table(version)
        if table is None:
            return pa.table({})
        return pa.table(table.scan()).cast(pa.schema(table.schema().to_arrow()))

    def ids_from(self, least):
        """The reader skips files by their statistics."""
        return pa.table(self.table().scan(["id"], f"id >= {least}"))["id"].to_pylist()

    def version(self):
        return self.table().version()

    def files(self, where: str | None = None) -> list[str]:
        """The data files that a reader has to open, for an SQL condition if there is one."""
        return self.table().file_uris(file_pruning_predicate=where) if self.table() else []

    def create(self, schema: pa.Schema, partition_by: Any = (), properties: Any = None) -> None:
        from deltalake import DeltaTable

        DeltaTable.create(self.place, schema, partition_by=list(partition_by), configuration=properties)

    def append(self, rows):
        from deltalake import write_deltalake

        rows = pa.Table.from_pylist(rows, pa.schema(self.table().schema().to_arrow()))
        write_deltalake(self.place, rows, mode="append", storage_options=self.storage)

    def delete(self, where):
        self.table().delete(where)

    def add_column(self, name):
        from deltalake import Field

        self.table().alter.add_columns([Field(name, "string")])

    def roll_back(self, version):
        self.table().restore(version)

    def maintain(self):
        """All that outside maintenance can do, with no retention."""
        self.table().optimize.compact()
        self.table().vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        self.table().create_checkpoint()

    def drop(self):
        shutil.rmtree(self.folder)

    def rows(self, version=None):
        return sorted(self.arrow(version).to_pylist(), key=lambda row: row.get("id", 0))

    def ids(self, version=None):
        return [row["id"] for row in self.rows(version)]


class IcebergLake(DeltaLake):
    name = "iceberg"

    def __init__(self, settings, table="shop.events", environment=None):
        """`settings` are those of the catalog `lake`."""
        self.settings, self.identifier, self.url = settings, table, f"iceberg://lake/{table}"
        names = {key: key.upper().replace(".", "__").replace("-", "_") for key in settings}
        self.environment = {f"PYICEBERG_CATALOG__LAKE__{names[key]}": settings[key] for key in settings}
        self.environment |= environment or {}
        warehouse = settings.get("warehouse", "")
        is_local = warehouse.startswith("file://")
        self.folder = Path(warehouse.removeprefix("file://"), *table.split(".")) if is_local else None
        self.storage = {key: value for key, value in settings.items() if key.startswith("s3.")} or None
        self._catalog = None

    @classmethod
    def at(cls, folder: Path, bucket: str | None = None, environment: Any = None) -> Self:
        """With its catalog in a folder, and its warehouse there too or in a bucket."""
        settings = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/warehouse"}
        if bucket:
            settings |= {
                "warehouse": f"s3://{bucket}/warehouse",
                "s3.endpoint": environment["AWS_ENDPOINT_URL_S3"],
                "s3.region": environment["AWS_REGION"],
                "s3.access-key-id": environment["AWS_ACCESS_KEY_ID"],
                "s3.secret-access-key": environment["AWS_SECRET_ACCESS_KEY"],
            }
        return cls(settings, environment=environment)

    @property
    def catalog(self):
        from pyiceberg.catalog import load_catalog

        self._catalog = self._catalog or load_catalog("lake", **self.settings)
        return self._catalog

    def table(self):
        return (
            self.catalog.load_table(self.identifier) if self.catalog.table_exists(self.identifier) else None
        )

    def arrow(self, version: int | None = None) -> pa.Table:
        table = self.table()
        return pa.table({}) if table is None else table.scan(snapshot_id=version).to_arrow()

    def ids_from(self, least):
        return self.table().scan(f"id >= {least}", ("id",)).to_arrow()["id"].to_pylist()

    def version(self):
        return self.table().metadata.current_snapshot_id

    def files(self, where: str | None = None) -> list[str]:
        tasks = self.table().scan(row_filter=where or "true").plan_files() if self.table() else []
        return [task.file.file_path for task in tasks]

    def create(self, schema: pa.Schema, partition_by: Any = (), properties: Any = None) -> None:
        self.catalog.create_namespace_if_not_exists(self.identifier.rpartition(".")[0])
        table = self.catalog.create_table(self.identifier, schema, properties=properties or {})
        for name in partition_by:
            table.update_spec().add_identity(name).commit()

    def append(self, rows):
        self.table().append(pa.Table.from_pylist(rows, self.table().schema().as_arrow()))

    def delete(self, where):
        self.table().delete(where)

    def add_column(self, name):
        from pyiceberg.types import StringType

        self.table().update_schema().add_column(name, StringType()).commit()

    def roll_back(self, version):
        self.table().manage_snapshots().rollback_to_snapshot(version).commit()

    def maintain(self):
        from datetime import UTC, datetime

        self.table().overwrite(self.arrow())
        self.table().maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()

    def drop(self):
        self.catalog.drop_table(self.identifier)
