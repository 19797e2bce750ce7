"""Where files are kept: the staging area, which readers do not look at, and the folder, which they do."""

import errno
import os
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote

from headrace_checkpoint import ConfigError, HeadraceError, ThirdPartyUnavailable

HIDDEN = ".headrace"
_OUR_FILE = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{12}-\d{3,}\.parquet")
_NOT_ALLOWED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.EXDEV)


def is_ours(path: str) -> bool:
    return bool(_OUR_FILE.fullmatch(path.rpartition("/")[2]))


def is_visible(path: str) -> bool:
    return not any(part.startswith((".", "_")) for part in path.split("/"))


class Store(ABC):
    """What a method has done is durable on return. Each raises `Unavailable` if a retry can help."""

    # For files that are still growing. None is the system's temporary folder.
    scratch_folder: Path | None = None

    @abstractmethod
    def check(self) -> None:
        """Raise `ConfigError` if it is plain that nothing can be stored. Changes nothing."""

    def create(self) -> None:
        """Make what a first file needs."""
        return

    @abstractmethod
    def write(self, name: str, blocks: Iterable[bytes]) -> None:
        """Write a staged file."""

    @abstractmethod
    def move(self, name: str, target: str) -> None:
        """Move a staged file into the folder, if it is still staged."""

    @abstractmethod
    def has(self, target: str) -> bool: ...

    def check_movable(self, name: str, target: str) -> None:
        """Before a move that someone else began: raise `HeadraceError` if repeating it could do harm."""
        return

    @abstractmethod
    def files(self) -> Iterator[tuple[str, int]]:
        """The path in the folder and the size of each Parquet file that readers would take."""

    def has_files(self) -> bool:
        """Whether the folder holds any file that is named as ours are."""
        return any(is_ours(path) for path, _ in self.files())

    @abstractmethod
    def read(self, target: str) -> AbstractContextManager[IO[bytes]]:
        """Open a file of the folder."""

    @abstractmethod
    def replace(self, name: str, target: str) -> None:
        """Put a staged file in place of one in the folder, if both are still there."""

    @abstractmethod
    def notes(self) -> dict[str, bytes]:
        """What the folder remembers of the ingests that write to it, by their ids."""

    @abstractmethod
    def write_note(self, name: str, content: bytes) -> None: ...

    def metastore_url(self) -> str | None:
        """That of a metastore inside the folder, if it has one."""
        return None

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete a staged file, if it is there."""

    @abstractmethod
    def staged(self) -> set[str]:
        """The names in the staging area."""


class LocalStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._staging = self.scratch_folder = folder / HIDDEN / "staged"
        self._notes = folder / HIDDEN / "writers"

    def check(self) -> None:
        nearest = next(path for path in self._staging.parents if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise ConfigError(f"{nearest} is not a folder that this user may write. Name another.")

    def create(self) -> None:
        with self._errors():
            make_folders(self._staging)

    def write(self, name: str, blocks: Iterable[bytes]) -> None:
        self.create()
        with self._errors():
            with (self._staging / name).open("wb") as file:
                file.writelines(blocks)
                file.flush()
                os.fsync(file.fileno())
            sync(self._staging)

    def has(self, target: str) -> bool:
        with self._errors():
            return (self._folder / target).exists()

    def files(self) -> Iterator[tuple[str, int]]:
        with self._errors():
            for path in self._folder.rglob("*.parquet"):
                if is_visible(inside := path.relative_to(self._folder).as_posix()) and path.is_file():
                    yield inside, path.stat().st_size

    @contextmanager
    def read(self, target: str) -> Iterator[IO[bytes]]:
        with self._errors(), (self._folder / target).open("rb") as file:
            yield file

    def replace(self, name: str, target: str) -> None:
        if self.has(target):
            self.move(name, target)

    def notes(self) -> dict[str, bytes]:
        with self._errors():
            return {path.stem: path.read_bytes() for path in self._notes.glob("*.json")}

    def write_note(self, name: str, content: bytes) -> None:
        self.write(draft := f"{secrets.token_hex(8)}.note", [content])
        with self._errors():
            self._notes.mkdir(exist_ok=True)
            (self._staging / draft).rename(self._notes / f"{name}.json")
            sync(self._notes)
            sync(self._notes.parent)

    def metastore_url(self) -> str | None:
        path = self._folder / HIDDEN / "metastore.db"
        return f"sqlite:///{quote(str(path))}" if path.is_file() else None

    def move(self, name: str, target: str) -> None:
        path = self._folder / target
        with self._errors():
            for level in reversed(Path(target).parents[:-1]):
                (self._folder / level).mkdir(exist_ok=True)
                sync(self._folder / level.parent)
            try:
                (self._staging / name).rename(path)
            except FileNotFoundError:
                if (self._staging / name).exists():
                    raise
            # Also if someone else moved it: they may have been killed just before this.
            sync(path.parent)
            sync(self._staging)

    def delete(self, name: str) -> None:
        with self._errors():
            (self._staging / name).unlink(missing_ok=True)
            sync(self._staging)

    def staged(self) -> set[str]:
        with self._errors():
            return {path.name for path in self._staging.glob("*")}

    def _errors(self) -> AbstractContextManager[None]:
        return disk_errors(self._folder)


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    """Turn an `OSError` into an error that says whether a retry can help."""
    try:
        yield
    except OSError as error:
        if error.errno in _NOT_ALLOWED:
            raise HeadraceError(
                f"cannot write in {folder}: {error}. It must be a folder that this user may write, "
                "all on one file system. Fix that and start again; nothing is lost."
            ) from error
        raise ThirdPartyUnavailable("the folder", f"cannot write in {folder}: {error}") from error


def make_folders(folder: Path) -> None:
    """Create a folder and its parents, durably."""
    for path in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        path.mkdir(exist_ok=True)
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
