"""The folder of a table, on a local disk or in an object store."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from pyarrow.fs import FileSelector, LocalFileSystem

from headrace.sinks.files.s3 import s3_errors
from headrace.sinks.files.stores import disk_errors, make_folders, sync
from headrace_checkpoint import HeadraceError


class FileGone(HeadraceError):
    """A file that the table or the outbox lists is not there."""


class Folder:
    """Paths are relative to `root`, which is the folder at `uri` as a pyarrow filesystem names it.

    What a method has done is durable on return. Each raises `Unavailable` if a retry can help.
    """

    def __init__(self, filesystem: Any, root: str, uri: str) -> None:
        self.uri = uri.rstrip("/")
        self._filesystem = filesystem
        self._root = root.rstrip("/")
        self.local = Path(root) if isinstance(filesystem, LocalFileSystem) else None

    def write(self, path: str, blocks: Iterable[bytes]) -> None:
        """Readers see all of it or none."""
        with self.errors():
            if self.local is None:
                with self._filesystem.open_output_stream(f"{self._root}/{path}", compression=None) as stream:
                    for block in blocks:
                        stream.write(block)
                return
            make_folders((target := self.local / path).parent)
            draft = target.with_name(f"{target.name}.{secrets.token_hex(4)}.draft")
            try:
                with draft.open("wb") as file:
                    file.writelines(blocks)
                sync(draft)
                draft.rename(target)
                sync(target.parent)
            finally:
                draft.unlink(missing_ok=True)

    def copy(self, source: str, path: str) -> None:
        with self.errors(), self._expecting(source):
            if self.local is None:
                self._filesystem.copy_file(f"{self._root}/{source}", f"{self._root}/{path}")
                return
            make_folders((target := self.local / path).parent)
            try:
                os.link(self.local / source, target)
            except OSError:  # Some file systems have no links.
                shutil.copyfile(self.local / source, target)
            os.utime(target)  # Others' clean-up spares new files.
            self.sync(path)

    def sync(self, path: str) -> None:
        """Make a file durable that a library has written."""
        if self.local is not None:
            with self.errors(), suppress(FileNotFoundError):
                sync(self.local / path)
                sync((self.local / path).parent)

    @contextmanager
    def open(self, path: str) -> Iterator[Any]:
        with self.errors(), self._expecting(path):
            file = self._filesystem.open_input_file(f"{self._root}/{path}")
        with self.errors(), file:
            yield file

    def read(self, path: str) -> bytes | None:
        with suppress(FileGone), self.open(path) as file:
            return bytes(file.read())
        return None

    def stamp(self, path: str) -> tuple[int, int] | None:
        """A file's size and the time that it was written at, or None if it is not there."""
        with self.errors():
            info = self._filesystem.get_file_info(f"{self._root}/{path}")
        return (info.size, info.mtime_ns) if info.is_file else None

    def list(self, path: str = "", *, recursive: bool = False) -> list[str]:
        selector = FileSelector(f"{self._root}/{path}".rstrip("/"), allow_not_found=True, recursive=recursive)
        with self.errors():
            entries = self._filesystem.get_file_info(selector)
        return [entry.path[len(self._root) + 1 :] for entry in entries if entry.is_file]

    def delete(self, path: str) -> None:
        with self.errors(), suppress(FileNotFoundError):
            self._filesystem.delete_file(f"{self._root}/{path}")

    def errors(self) -> AbstractContextManager[None]:
        return s3_errors(self.uri) if self.local is None else disk_errors(self.local)

    @contextmanager
    def _expecting(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError:
            if self.stamp(path) is not None:
                raise
            raise FileGone(f"{self.uri}/{path} is missing. Restore it, and start again.") from None
