"""The sink for a Delta Lake table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.contracts import Url
from headrace.contracts.columns import Kind, Type
from headrace.schema.inference import Capabilities
from headrace.sinks.files.places import place_of
from headrace.sinks.lake.sink import LakeSink
from headrace_checkpoint import StoredIngest

if TYPE_CHECKING:
    from headrace.sinks.lake.table import LakeTable

_LOCAL = "delta:///"


class DeltaSink(LakeSink):
    library, extra = "deltalake", "delta"

    def __init__(self, url: Url, options: Mapping[str, object] | None = None) -> None:
        super().__init__(url, options)
        self._place = place_of(url)
        self._holds_metastore = False
        self.default_name = self._place.name

    @property
    def label(self) -> str:
        # A table that carries its own metastore may be moved. Any other is known by its path.
        if self._holds_metastore:
            return "Delta table"
        return f"{_LOCAL}{self._place}" if self._place.path else f"delta+{self._place}"

    @property
    def table_name(self) -> str:
        return f"the Delta table {self._place}"

    def configure(self, topics: Sequence[str], metastore: str | None) -> str:
        url, self._holds_metastore = self._place.choose_metastore(metastore)
        return url

    def local_part(self) -> str | None:
        return "a local folder" if self._place.path else None

    def create(self) -> None:
        if self._holds_metastore:
            self._place.open().create()

    def check(self) -> None:
        self._place.open().check()
        super().check()

    def follows(self, own: StoredIngest, known: Sequence[StoredIngest]) -> bool:
        """A copy has the same id, but then the original is still in its place."""
        then = own.identity.get("destination", "")
        is_copy = then.startswith(_LOCAL) and Path(then.removeprefix(_LOCAL), "_delta_log").exists()
        return not is_copy and super().follows(own, known)

    def capabilities(self) -> Capabilities:
        shared = super().capabilities()
        return replace(shared, types={**shared.types, Kind.TIME: Type(kind=Kind.TIME, as_text=True)})

    def open_table(self) -> "LakeTable":
        from .table import DeltaLakeTable

        return DeltaLakeTable(self._place)
