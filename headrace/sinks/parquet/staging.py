"""The staged-file rule: how files and a delta come to commit together.

1. Record each file as staged.
2. Write it, durably, where readers do not look.
3. Flip it to published, in the transaction that applies the delta.
4. Move it into the folder.
5. Forget it.

After a kill before step 3 the checkpoint has not moved, and the file is abandoned and deleted. After a later
one, whoever runs next takes the remaining steps, which may all be repeated.
"""

import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from headrace_checkpoint import HeadraceError, Metastore
from headrace_checkpoint.staged_files import StagedFile, StagedFiles

from .scratch import Blob
from .stores import Store


class Staging:
    def __init__(self, store: Store, metastore: Metastore, ingest: str, destination: str) -> None:
        self._store = store
        self._files = StagedFiles(metastore.database, destination)
        self._ingest = ingest
        self._owner = metastore.client
        self._staged: list[str] | None = None
        self._given_up: list[str] = []

    def stage(self, files: Sequence[tuple[str, Blob]]) -> None:
        """Steps 1 and 2, for files and their folders, unless they are staged already."""
        if self._staged is not None:
            return
        if self._given_up:
            self.tend()
        # Names sort by time, and are never used again.
        stem = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(6)}"
        stems = [f"{stem}-{index:03}" for index in range(len(files))]
        targets = {
            f"{stem}.staged": f"{folder}/{stem}.parquet".removeprefix("/")
            for stem, (folder, _) in zip(stems, files, strict=True)
        }
        self._given_up = list(targets)  # Unless all goes well.
        if targets:
            self._files.stage(targets, ingest=self._ingest, owner=self._owner)
        for name, (_, blob) in zip(targets, files, strict=True):
            self._store.write(name, blob.blocks())
        self._staged, self._given_up = self._given_up, []

    def publish(self) -> bool:
        """Step 3, in the caller's transaction. False if they are no longer staged."""
        return self._staged is not None and self._files.publish(self._staged)

    def let_go(self) -> None:
        """Be done with the staged files. `tend` moves them if they were published, and else deletes them."""
        self._given_up += self._staged or []
        self._staged = None

    def tend(self) -> None:
        """Steps 4 and 5 for every published file, and the end of every abandoned one, whoever wrote it."""
        files, mine = self._files.read(), set(self._given_up)
        if unpublished := [file.name for file in files if file.name in mine and file.state == "staged"]:
            self._files.abandon(unpublished)
        if self._files.abandon_orphans(files) or unpublished:
            files = self._files.read()
        self._move(file for file in files if file.state == "published")
        abandoned = {file.name: file for file in files if file.state == "abandoned"}
        # One of ours with no row has been moved, or was abandoned so long ago that its row has expired.
        if doomed := abandoned.keys() | (mine - {file.name for file in files}):
            for name in self._store.staged() & doomed:
                self._store.delete(name)
        done = [name for name, file in abandoned.items() if name in mine or file.is_expired]
        self._files.forget(done)
        self._given_up = []

    def _move(self, files: Iterable[StagedFile]) -> None:
        moved, missing = [], set()
        for file in files:
            if self._store.move(file.name, file.target):
                moved.append(file.name)
            else:
                missing.add(file.name)
        self._files.forget(moved)
        # One whose row is gone was moved by someone else, and is the user's to remove.
        if missing and (lost := [file for file in self._files.read() if file.name in missing]):
            raise HeadraceError(
                f"the published file {lost[0].target} is neither staged nor in the folder. If runners on "
                "several machines write here, they must all see the same folder. Otherwise restore the file, "
                "or accept its loss by running this in the metastore: "
                f"DELETE FROM headrace_staged_files WHERE name = '{lost[0].name}'"
            )
