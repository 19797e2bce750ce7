"""The sink for an Iceberg table."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from headrace.contracts import Url
from headrace.sinks.lake.sink import LakeSink
from headrace.sinks.names import refuse_placeholder
from headrace_checkpoint import ConfigError

if TYPE_CHECKING:
    from headrace.sinks.lake.table import LakeTable


class IcebergSink(LakeSink):
    library, extra = "pyiceberg", "iceberg"

    def __init__(self, url: Url, options: Mapping[str, object] | None = None) -> None:
        super().__init__(url, options)
        if url.username or url.password:
            raise ConfigError("an iceberg:// URL takes no credentials: put them in the catalog's settings")
        self._catalog, self._identifier = url.authority, tuple(url.path.rstrip("/").split("."))
        has_names = len(self._identifier) > 1 and all(name and "/" not in name for name in self._identifier)
        if not (has_names and re.fullmatch(r"[\w-]+", self._catalog)):
            raise ConfigError("Iceberg needs a catalog's name and a table: iceberg://catalog/namespace.table")
        refuse_placeholder(url.path, "table")
        self.default_name = self._identifier[-1]

    @property
    def label(self) -> str:
        return f"iceberg://{self._catalog}/{'.'.join(self._identifier)}"

    @property
    def table_name(self) -> str:
        return f"the Iceberg table {'.'.join(self._identifier)}"

    def local_part(self) -> str | None:
        from .catalogs import is_local

        return "a local catalog or warehouse" if is_local(self._catalog) else None

    def open_table(self) -> "LakeTable":
        from .table import IcebergTable

        return IcebergTable(self._catalog, self._identifier)
