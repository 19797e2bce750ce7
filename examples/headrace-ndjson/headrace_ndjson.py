"""ndjson:///relative/folder: each *.ndjson file in the folder is a partition, and each line a record.

A position is the byte offset at which a line ends. Files may be added, and appended to, at any time.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from headrace import (
    RECORD_OVERHEAD_BYTES,
    Checkpoint,
    Chunk,
    ConfigError,
    Context,
    Description,
    Extent,
    Option,
    Position,
    Reader,
    Source,
    SourceChanged,
    Url,
)


class NdjsonSource(Source):
    # Headrace checks these, and adds `start` and the others that every connector has.
    options = (Option("poll_interval", "How often to look for new lines.", Option.duration, "100ms"),)

    def __init__(self, url: Url, options: Mapping[str, object]) -> None:
        super().__init__(url, options)  # No I/O here: a source is made wherever its options are needed.
        self.folder = Path(url.path)

    @property
    def topics(self) -> Sequence[str]:
        return [self.folder.name]

    def files(self) -> dict[str, Path]:
        """By partition, whose name starts with its topic's."""
        if not self.folder.is_dir():
            raise ConfigError(f"there is no folder {self.folder}. Check the path, or create it.")
        return {f"{self.folder.name}/{path.name}": path for path in sorted(self.folder.glob("*.ndjson"))}

    async def describe(self) -> Description:
        # Whatever can block goes to a thread: other pipelines may share this event loop.
        ends = await asyncio.to_thread(lambda: {name: _end(path) for name, path in self.files().items()})
        topic = self.folder.name
        return Description(
            identity={"folder": topic},
            topics={topic: ""},
            partitions={name: Extent(topic=topic, oldest=(), end=end) for name, end in ends.items()},
            blind_spots=["a file that is replaced by a longer one cannot be told from the old one"],
        )

    @asynccontextmanager
    async def open(self, context: Context) -> AsyncIterator[Reader]:
        yield NdjsonReader(self, context.subscription.checkpoint)


class NdjsonReader(Reader):
    """Every pipeline reads every file. That is wasteful with several, and still exactly once: the metastore
    lets one of them publish each line. A real broker spreads the partitions over its consumers.
    """

    def __init__(self, source: NdjsonSource, checkpoint: Checkpoint) -> None:
        self._source = source
        # Starting at the checkpoint and never jumping ahead is all that the guarantee asks of a reader.
        self._offsets = {partition: offset for partition, (offset,) in checkpoint.positions.items()}

    async def read(self, max_bytes: int, timeout_s: float) -> Sequence[Chunk]:
        chunks = await asyncio.to_thread(self._read, max_bytes)
        if not chunks:
            await asyncio.sleep(min(self._source.settings["poll_interval"], timeout_s))
        return chunks

    async def ack(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> None:
        """A file has nobody to tell. A broker would now learn that it may forget these records."""

    def _read(self, room: int) -> list[Chunk]:
        chunks = []
        for partition, path in self._source.files().items():
            offset, positions, lines = self._offsets.get(partition, 0), [], []
            if path.stat().st_size < offset:
                # Loss is loud. Headrace adds the command that resets this partition.
                raise SourceChanged(f"{path} is shorter than what was read from it.", partition=partition)
            with path.open("rb") as file:
                file.seek(offset)
                # A line without its end is still being written.
                while room > 0 and (line := file.readline()).endswith(b"\n"):
                    offset += len(line)
                    room -= len(line) + RECORD_OVERHEAD_BYTES
                    positions.append((offset,))
                    lines.append(line.rstrip(b"\r\n"))
            if lines:
                self._offsets[partition] = offset
                topic = self._source.folder.name
                chunks.append(Chunk(topic=topic, partition=partition, positions=positions, payloads=lines))
        return chunks


def _end(path: Path) -> Position:
    """The position of the last whole line, which `--until-caught-up` waits for."""
    with path.open("rb") as file:
        offset = sum(len(line) for line in file if line.endswith(b"\n"))
    return (offset,) if offset else ()
