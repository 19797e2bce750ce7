"""Delta Lake and Iceberg tables, on the local disk or on an S3 server, as their own libraries read them."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from chaos.stores import Store
from tests.support.lakes import DeltaLake, IcebergLake
from tests.support.proxy import Proxy
from tests.support.servers.seaweedfs import SeaweedFS


class LakeStore(Store):
    keeps_order = False

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._lake = self._open(stack, folder)
        os.environ.update(self._environment())  # For the runners. A trial has a process of its own.
        self.metastore = f"sqlite:///{folder}/metastore.db"
        # Few versions, so that a zombie can wake up behind the table's history.
        self.url = f"{self._lake.url}?commit_interval=500ms&keep_versions=10"
        self.settings = {"metastore": self.metastore}
        self._ids: set[int] = set()

    @abstractmethod
    def _open(self, stack: ExitStack, folder: Path) -> Any: ...

    def _environment(self) -> dict[str, str]:
        return dict(self._lake.environment)

    def holds(self, ids: range) -> bool:
        if not self._ids.issuperset(ids):
            with suppress(Exception):  # Each library has its own errors for a store that is down or full.
                self._ids.update(self._lake.ids_from(ids.start))
        return self._ids.issuperset(ids)

    def rows(self) -> Iterator[dict[str, Any]]:
        table: pa.Table = self._lake.arrow()
        for batch in table.to_batches(10_000):
            yield from batch.to_pylist()


class DeltaStore(LakeStore):
    def _open(self, stack: ExitStack, folder: Path) -> Any:
        return DeltaLake(folder / "events")


class IcebergStore(LakeStore):
    def _open(self, stack: ExitStack, folder: Path) -> Any:
        return IcebergLake.at(folder)


class S3LakeStore(LakeStore):
    """The runners reach the server through `proxy`."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.server = stack.enter_context(SeaweedFS())
        self.proxy = stack.enter_context(Proxy(self.server.address))
        super().__init__(stack, folder)

    def _environment(self) -> dict[str, str]:
        direct = super()._environment()
        return {
            name: value.replace(self.server.address, self.proxy.address) for name, value in direct.items()
        }


class DeltaS3Store(S3LakeStore):
    def _open(self, stack: ExitStack, folder: Path) -> Any:
        return DeltaLake(f"s3://{self.server.create_bucket()}/events", self.server.environment)


class IcebergS3Store(S3LakeStore):
    def _open(self, stack: ExitStack, folder: Path) -> Any:
        return IcebergLake.at(folder, self.server.create_bucket(), self.server.environment)
