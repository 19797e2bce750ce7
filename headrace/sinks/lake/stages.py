"""Writes stages beside a table, and commits each exactly once.

A commit applies only to the version of the table in which the marker was seen to be one behind, and it moves
the marker. So of any number of pipelines that commit one stage, however long they sleep, one succeeds. It
takes along the appends that wait behind it, so a slow store makes larger commits and not a longer queue.

A stage waits in a hidden folder, which others' clean-up leaves alone, and stays there until it is committed.
Each try puts copies under new names among the table's files, and compaction deletes those that lose.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

import msgspec
import pyarrow.parquet as pq

from headrace.contracts import Stage
from headrace.formats.fitting import DoesNotFit
from headrace_checkpoint import HeadraceError

from .attempts import attempts
from .binding import Binding
from .data_files import converted_to, new_path, read_parquet, write_rows
from .fields import still_holds
from .folder import FileGone
from .key_index import KeyRanges
from .merging import Merge, require_rewritable
from .statistics import statistics_of
from .table import Commit, LakeTable, Marker, NewFile

_MOST_FILES_A_COMMIT = 200


class Manifest(msgspec.Struct):
    """`files` has the values of each staged file's partition, by its path.

    A stage that `is_keyed` has two: its rows, and their effects.
    """

    files: dict[str, list[str | None]]
    spec: list[list[str | None]] = []
    has_nan: list[str] = []
    is_keyed: bool = False


# Given the latest version of the table, the files to add and to remove. It is called for each attempt.
Planner = Callable[[], Commit]


class Stages:
    def __init__(self, binding: Binding, file_size_bytes: int, retention_s: float) -> None:
        self._binding = binding
        self._file_size_bytes = file_size_bytes
        self._retention_s = retention_s

    @property
    def _table(self) -> LakeTable:
        return self._binding.table

    @cached_property
    def _ranges(self) -> KeyRanges:
        return KeyRanges(self._table)

    def write(self, name: str, files: Iterable[tuple[Iterable[bytes], str]]) -> dict[str, list[str | None]]:
        """Each file comes as its blocks, and its partition as the layout spells it."""
        self._binding.leave_note()
        written = {}
        for index, (blocks, partition) in enumerate(files):
            self._table.folder.write(path := f"{self._folder}/{name}-{index:03}.staged", blocks)
            written[path] = json.loads(partition or "[]")
        return written

    def commit(self, stage: Stage) -> None:
        first = msgspec.convert(stage.manifest, Manifest)
        try:
            manifests = [first, *self._behind(stage)] if first.files and not first.is_keyed else [first]
            try:
                self._commit(stage, manifests)
            except (FileGone, DoesNotFit):
                if len(manifests) == 1:
                    raise
                self._binding.check()
                self._commit(stage, [first])  # The fault may be a later stage's.
        except FileGone as error:
            raise self._stuck(stage, str(error)) from None
        except DoesNotFit as error:
            name, why = error.args
            cause = f"the column {name!r} has changed, and a value for it {why}. Change it back."
            raise self._stuck(stage, cause) from None

    def discard(self, name: str) -> None:
        self._binding.check()
        for path in self._table.folder.list(self._folder) if self._binding.exists else ():
            if path.startswith(f"{self._folder}/{name}"):
                self._table.folder.delete(path)

    def sweep(self) -> None:
        """Delete what a kill has left of committed stages."""
        # The listing first, since a stage is in the outbox before any of it is written.
        if self._binding.exists and (paths := self._table.folder.list(self._folder)):
            live = tuple(f"{self._folder}/{row.name}" for row in self._binding.outbox.read())
            for path in paths:
                if not path.startswith(live):
                    self._table.folder.delete(path)

    @property
    def _folder(self) -> str:
        return f"{self._table.hidden}/staged/{self._binding.definition.marker}"

    def _behind(self, stage: Stage) -> Iterator[Manifest]:
        """The appends that directly follow it."""
        rows, files = (row for row in self._binding.outbox.read() if row.number > stage.number), 0
        for number, row in enumerate(rows, stage.number + 1):
            manifest = msgspec.json.decode(row.manifest, type=Manifest)
            files += len(manifest.files)
            if row.number != number or manifest.is_keyed or files > _MOST_FILES_A_COMMIT:
                return
            yield manifest

    def _commit(self, stage: Stage, manifests: Sequence[Manifest]) -> None:
        binding, table = self._binding, self._table
        plan, layout, planned_at = None, None, 0.0
        for attempt in attempts(binding.name):
            binding.bind(after_last_committed=not attempt)
            if (held := binding.held()) >= stage.number:
                break
            held = stage.number + len(manifests) - 1
            if not (binding.exists or manifests[0].files):  # Deletes that came before any row.
                binding.count_as_held(held)
                break
            # Files that have waited this long for their commit may soon be deleted as strays.
            is_old = time.time() > planned_at + self._retention_s / 2
            if plan is None or layout is None or is_old or not table.layout.accepts(layout):
                plan, layout, planned_at = self._planner(manifests), table.layout, time.time()
            version = table.version
            try:
                commit = plan()
            except FileGone:
                binding.check()
                if table.version == version:
                    raise
                plan = None
                continue
            if table.commit(replace(commit, marker=Marker(binding.definition.marker, held))):
                break
        for manifest in manifests[: held - stage.number + 1]:
            for path in manifest.files:
                table.folder.delete(path)

    def _planner(self, manifests: Sequence[Manifest]) -> Planner:
        if not manifests[0].is_keyed:
            placed = (file for manifest in manifests for file in self._place(manifest))
            return cache(lambda: Commit(operation="append", added=list(placed)))
        rows, effects = sorted(manifests[0].files)
        merge = cache(lambda: Merge(self._table, self._ranges, rows, effects, self._file_size_bytes))

        def plan() -> Commit:
            require_rewritable(self._table, self._binding.name)
            return merge().plan()

        return plan

    def _place(self, manifest: Manifest) -> Iterator[NewFile]:
        table, layout = self._table, self._table.layout
        for staged, partition in manifest.files.items():
            with table.folder.open(staged) as file:
                size_bytes, reader = file.size(), pq.ParquetFile(file)
            if manifest.spec == layout.spec and still_holds(reader.schema_arrow, layout.schema):
                table.folder.copy(staged, path := new_path(table, layout, partition))
                statistics = statistics_of(reader.metadata, reader.schema_arrow, manifest.has_nan)
                yield NewFile(path, size_bytes, partition, statistics)
            else:  # Someone else has altered the table since the publish.
                rows = (converted_to(rows, layout.schema) for rows in read_parquet(table.folder, staged))
                yield from write_rows(table, layout, rows, self._file_size_bytes)

    def _stuck(self, stage: Stage, cause: str) -> HeadraceError:
        return HeadraceError(
            f"the published stage {stage.name} cannot be committed to {self._binding.name}: {cause} Or "
            "accept its loss by running this in the metastore: UPDATE headrace_staged_files "
            f"SET target = '{{\"files\": {{}}}}' WHERE name = '{stage.name}'"
        )
