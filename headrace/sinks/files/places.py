"""Reads where a folder is from a sink's URL. It holds no client, so it can go to another process."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from headrace.contracts import Url
from headrace.sinks.names import refuse_placeholder
from headrace_checkpoint import ConfigError, open_database

from .s3 import S3Store
from .stores import HIDDEN, LocalStore, Store


class Place(NamedTuple):
    """A local `path`, or else a `bucket` and a `prefix` in it."""

    path: Path | None
    bucket: str = ""
    prefix: str = ""

    def __str__(self) -> str:
        return str(self.path or f"s3://{self.bucket}/{self.prefix}")

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.prefix.rpartition("/")[2]

    def open(self) -> Store:
        return LocalStore(self.path) if self.path else S3Store(self.bucket, self.prefix)

    def choose_metastore(self, given: str | None) -> tuple[str, bool]:
        """The metastore's URL, and whether that is the one inside the folder."""
        if self.path is None:
            if given is None:
                raise ConfigError(
                    "an s3:// sink needs a metastore for its checkpoint, such as "
                    "postgresql://user@host/database. Every runner must use the same one."
                )
            return given, False
        inside = self.path / HIDDEN / "metastore.db"
        url = given or f"sqlite:///{quote(str(inside))}"
        file: Path | None = getattr(open_database(url), "path", None)
        return url, file is not None and file.resolve() == inside


def place_of(url: Url) -> Place:
    if url.scheme.endswith("s3"):
        parts = url.path.strip("/").split("/")
        if url.username or url.password:
            raise ConfigError("an s3:// URL takes no credentials: set AWS_ACCESS_KEY_ID and its like instead")
        if not re.fullmatch(r"[\w.-]+", url.authority) or {"", ".", ".."} & {*parts}:
            raise ConfigError(f"S3 needs a bucket and a folder in it: {url.scheme}://bucket/dir")
        return Place(None, url.authority, "/".join(parts))
    folder = Path(url.path).expanduser().resolve()
    if url.authority or not url.path or not folder.name:
        raise ConfigError(
            f"this sink needs a folder: {url.scheme}:///relative/dir, or {url.scheme}:////absolute/dir"
        )
    if not folder.exists():
        refuse_placeholder(url.path, "folder")
    return Place(folder)
