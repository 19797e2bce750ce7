"""The staged-file rule: how files and a delta come to commit together.

1. Record each file as staged.
2. Write it, durably, where readers do not look.
3. Flip it to published, in the transaction that applies the delta.
4. Flip it to moving, and move it into the folder.
5. Forget it.

After a kill before step 3 the checkpoint has not moved, and the file is abandoned and deleted. After a later
one, whoever runs next takes the remaining steps, which may all be repeated.
"""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from headrace_checkpoint import HeadraceError, Metastore, ThirdPartyUnavailable
from headrace_checkpoint.heartbeats import STALE_AFTER_S
from headrace_checkpoint.staged_files import StagedFile, StagedFiles

from .scratch import Blob
from .stores import MayBeCompacted, Store


class Staging:
    def __init__(self, store: Store, metastore: Metastore, ingest: str, destination: str) -> None:
        self._store = store
        self._files = StagedFiles(metastore.database, destination)
        self._ingest = ingest
        self._owner = metastore.client
        self._staged: list[str] | None = None
        self._given_up: list[str] = []
        self._has_tended = False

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
        self._move([file for file in files if file.state in ("published", "moving")])
        abandoned = {file.name: file for file in files if file.state == "abandoned"}
        # One of ours with no row has been moved, or was abandoned so long ago that its row has expired.
        if doomed := abandoned.keys() | (mine - {file.name for file in files}):
            for name in self._store.staged() & doomed:
                self._store.delete(name)
        done = [name for name, file in abandoned.items() if name in mine or file.is_expired]
        self._files.forget(done)
        self._given_up = []

    def _move(self, files: Sequence[StagedFile]) -> None:
        is_first, self._has_tended = not self._has_tended, True
        if published := [file for file in files if file.state == "published"]:
            staged = self._store.staged()
            self._require_present([file for file in published if file.name not in staged])
            self._files.begin_move([file.name for file in published], owner=self._owner)
            names = {file.name for file in files}
            files = [file for file in self._files.read() if file.name in names]
        begun = {file.name for file in published}
        moved = []
        for file in files:
            is_ours, is_young = file.owner == self._owner, file.age_s < STALE_AFTER_S
            # Two copies at once could put a compacted file back. One that starts may be the last, though.
            if not is_ours and is_young and not is_first:
                continue
            try:
                if not (is_ours and file.name in begun):
                    self._store.check_movable(file.name, file.target)
            except MayBeCompacted:
                if is_ours or not is_young:
                    raise
                raise ThirdPartyUnavailable("another pipeline", f"it is still moving {file.target}") from None
            self._store.move(file.name, file.target)
            moved.append(file.name)
        self._files.forget(moved)

    def _require_present(self, unstaged: Sequence[StagedFile]) -> None:
        # Format 1 moved a file with no flip. One that is no longer `published` is someone else's by now.
        missing = {file.name for file in unstaged if not self._store.has(file.target)}
        if lost := missing and [
            f for f in self._files.read() if f.name in missing and f.state == "published"
        ]:
            raise HeadraceError(
                f"the published file {lost[0].target} is neither staged nor in the folder. If runners on "
                "several machines write here, they must all see the same folder. Otherwise restore the file, "
                "or accept its loss by running this in the metastore: "
                f"DELETE FROM headrace_staged_files WHERE name = '{lost[0].name}'"
            )
