"""What a table format implements: one version of a table, and a commit that applies to that version only."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, NamedTuple

import pyarrow as pa

from headrace.sinks.files.hive import PartitionBy
from headrace.sinks.files.stores import HIDDEN

from .folder import Folder
from .layout import Layout
from .statistics import Statistics

# The table property that says that Headrace created it.
CREATED = "headrace.created"
OUR_NAME = re.compile(r"\d{8}T\d{12}Z-(?P<table>[0-9a-f]{8})-[0-9a-f]{12}\.(parquet|avro)(\.\w+\.draft)?")


class DataFile(NamedTuple):
    """A file of the table. `constants` has the values of partition columns, which it need not hold itself."""

    path: str
    size_bytes: int
    partition: Hashable
    constants: Mapping[str, Any]


class NewFile(NamedTuple):
    """A file to add. `partition` has a value, as text, for each of the layout's partitions."""

    path: str
    size_bytes: int
    partition: Sequence[str | None]
    statistics: Statistics


class Marker(NamedTuple):
    """The last stage that a table holds, of the outbox with this id."""

    id: str
    number: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Commit:
    """A "replace" changes no row. A `schema` comes with no files, or with an "overwrite" of them all."""

    operation: Literal["append", "overwrite", "replace"]
    added: Sequence[NewFile] = ()
    removed: Sequence[DataFile] = ()
    marker: Marker | None = None
    schema: pa.Schema | None = None


class LakeTable(ABC):
    """A table as of the last `refresh`. It does no I/O before the first."""

    default_keep_versions: ClassVar[int]
    # What a data file's path starts with.
    data_prefix: ClassVar[str] = ""
    # False if readers take a partition's empty text for a null.
    partitions_by_empty_text: ClassVar[bool] = True

    # These are set if it exists. `version` differs whenever the table does.
    id: str
    version: Hashable
    folder: Folder
    layout: Layout
    properties: Mapping[str, str]

    @property
    def is_ours(self) -> bool:
        return CREATED in self.properties

    @property
    def hidden(self) -> str:
        """The folder for Headrace's own files, which maintenance tools leave alone."""
        return f"{HIDDEN}/{self.id}"

    def new_name(self, extension: str) -> str:
        """It sorts by time and names the table, since several tables can share a folder."""
        return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z-{self.id[:8]}-{secrets.token_hex(6)}.{extension}"

    def has_written(self, path: str) -> bool:
        """Whether `new_name` gave the file its name."""
        found = OUR_NAME.fullmatch(path.rpartition("/")[2])
        return found is not None and found["table"] == self.id[:8]

    @abstractmethod
    def refresh(self) -> bool:
        """Load the latest version, or return False. Raises `ConfigError` for a table we would miswrite."""

    def check_creatable(self) -> None:
        """Raise `ConfigError` if it is plain that there must be no table here."""
        return

    def has_transform(self, by: PartitionBy, source: pa.DataType) -> bool:
        """Whether the format can partition by this unit of time without a further column."""
        return False

    def with_ids(self, schema: pa.Schema) -> pa.Schema:
        """A next schema, with an id for each new field if the format has ids."""
        return schema

    @abstractmethod
    def create(self, schema: pa.Schema, partitions: Sequence[PartitionBy], retention_s: float) -> bool:
        """`partitions` name columns. False if someone else was quicker."""

    @abstractmethod
    def commit(self, commit: Commit) -> bool:
        """Apply it to the loaded version, or return False if the table has moved on. Never retries.

        After False or `Unavailable` it may still have been applied, since an answer can be lost.
        """

    @abstractmethod
    def marker(self, marker_id: str) -> int | None: ...

    @abstractmethod
    def was_rolled_back(self, marker_id: str) -> bool:
        """Whether the commit that set the marker was undone. Both formats keep the marker when it is."""

    @abstractmethod
    def files(self) -> Sequence[DataFile]: ...

    @abstractmethod
    def objection_to_rewriting(self, *, changes_rows: bool) -> str | None:
        """Why its files cannot be read and replaced, if they cannot. It completes "the table ..."."""

    @abstractmethod
    def expire_versions(self, keep: int, retention_s: float) -> None:
        """Bound the table's history, as far as its own properties allow. Deletes no data file."""

    @abstractmethod
    def retention_s(self) -> float:
        """For how long the table's own properties ask for replaced files to be kept."""

    @abstractmethod
    def referenced(self) -> set[str]:
        """The names, without their folders, of all files that must stay."""
