"""Where files are kept: the staging area, which readers do not look at, and the folder, which they do."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace_checkpoint import ConfigError, HeadraceError, ThirdPartyUnavailable

HIDDEN = ".headrace"
_NOT_ALLOWED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.EXDEV)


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
    def move(self, name: str, target: str) -> bool:
        """Move a staged file into the folder, unless someone has. False if it is in neither place."""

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

    def check(self) -> None:
        nearest = next(path for path in self._staging.parents if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise ConfigError(f"{nearest} is not a folder that this user may write. Name another.")

    def create(self) -> None:
        with self._errors():
            missing = [path for path in (self._staging, *self._staging.parents) if not path.is_dir()]
            for path in reversed(missing):
                path.mkdir(exist_ok=True)
                _sync(path.parent)

    def write(self, name: str, blocks: Iterable[bytes]) -> None:
        self.create()
        with self._errors():
            with (self._staging / name).open("wb") as file:
                file.writelines(blocks)
                file.flush()
                os.fsync(file.fileno())
            _sync(self._staging)

    def move(self, name: str, target: str) -> bool:
        path = self._folder / target
        with self._errors():
            path.parent.mkdir(exist_ok=True)
            if path.parent != self._folder:
                _sync(self._folder)
            try:
                (self._staging / name).rename(path)
            except FileNotFoundError:
                if not path.exists():
                    return False
            # Also if someone else moved it: they may have been killed just before this.
            _sync(path.parent)
            _sync(self._staging)
        return True

    def delete(self, name: str) -> None:
        with self._errors():
            (self._staging / name).unlink(missing_ok=True)
            _sync(self._staging)

    def staged(self) -> set[str]:
        with self._errors():
            return {path.name for path in self._staging.glob("*")}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in _NOT_ALLOWED:
                raise HeadraceError(
                    f"cannot write in {self._folder}: {error}. It must be a folder that this user may write, "
                    "all on one file system. Mend that and start again; nothing is lost."
                ) from error
            raise ThirdPartyUnavailable("the folder", f"cannot write in {self._folder}: {error}") from error


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
