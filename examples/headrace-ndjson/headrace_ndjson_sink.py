"""ndjson:///relative/folder as a sink: each publish adds one *.ndjson file, with a line for each record.

Headrace holds the records until `commit_interval`, trims what another pipeline has published, and decides
which stages count. The sink only has to write a file out of sight, show it, or delete it.
"""

import os
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

import msgspec

from headrace import (
    Buffer,
    ConfigError,
    DestinationChanged,
    SinkContext,
    Stage,
    StagedSink,
    StoredIngest,
    Url,
)

# A decimal keeps all its digits.
_encode_lines = msgspec.json.Encoder(decimal_format="number", enc_hook=Decimal).encode_lines


class NdjsonSink(StagedSink):
    def __init__(self, url: Url, options: Mapping[str, object] | None = None) -> None:
        super().__init__(url, options)  # No I/O here: a sink is made wherever its options are needed.
        if url.authority or not url.path:
            raise ConfigError("this sink needs a folder: ndjson:///relative, or ndjson:////absolute")
        self.folder = Path(url.path).expanduser().resolve()
        self.staging = self.folder / ".staged"
        self.default_name = self.folder.name

    @property
    def label(self) -> str:
        """One for every spelling, so that a second ingest that would repeat the first is refused."""
        return f"ndjson:///{self.folder}"

    def local_part(self) -> str:
        return "a local folder"

    def open(self, context: SinkContext) -> None:
        self._context = context

    def check(self) -> None:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise ConfigError(f"{nearest} is not a folder that this user may write. Name another.")
        if not self.folder.exists() and self._context.has_published():
            # Headrace adds the commands that resolve it.
            raise DestinationChanged(f"The folder {self.folder} is gone, with the records stored in it.")

    def attach(self, ingest: StoredIngest) -> None:
        self.staging.mkdir(parents=True, exist_ok=True)
        _sync(self.folder.parent, self.folder)

    def stage(self, name: str, buffer: Buffer) -> None:
        self.check()
        with (self.staging / name).open("wb") as file:
            # A tombstone has no value to write.
            file.write(_encode_lines([each.value for each in buffer.records if each.value is not None]))
            file.flush()
            os.fsync(file.fileno())
        _sync(self.staging)

    def commit(self, stage: Stage) -> None:
        # The number first, so that the files sort in the order of their records.
        target = self.folder / f"{stage.number:010}-{stage.name}.ndjson"
        try:
            (self.staging / stage.name).rename(target)
        except FileNotFoundError:
            # An earlier try has moved it, and its reader may have deleted it since.
            if not (stage.is_retry or target.exists()):
                raise DestinationChanged(f"The staged file {self.staging / stage.name} is gone.") from None
        _sync(self.folder, self.staging)

    def discard(self, name: str) -> None:
        (self.staging / name).unlink(missing_ok=True)


def _sync(*folders: Path) -> None:
    """A new or renamed file is durable only once its folder is."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
