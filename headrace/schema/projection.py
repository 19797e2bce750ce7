"""Keeps a format's fast path in step with a layout, and with where the payloads hold its fields."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.contracts.changes import Encoding
from headrace.contracts.columns import Column, Kind, Type
from headrace.formats.base import FastPath, Read
from headrace.formats.decoder import Decoder
from headrace.formats.expressions import Path

from .encoding import SliceEncoder
from .layout import Layout

_MOST_IGNORED_FIELDS = 256
_CHEAP_KINDS = {type(None): Kind.UNKNOWN, bool: Kind.BOOLEAN, int: Kind.INTEGER, str: Kind.TEXT}


class Projection:
    """The fast path has to read every field of a payload, also those that no column takes."""

    def __init__(self, decoder: Decoder, layout: Layout) -> None:
        self._decoder, self._shape, self._layout = decoder, decoder.shape, layout
        self._paths = {column.field: self._shape.path_of(column.field) for column in layout.fields}
        # For each, the kind that is cheapest to read and holds all that was seen.
        self._ignored: dict[Path, Kind] = {}
        # The places that hold no object in most records.
        self._plain: set[Path] = set()
        self._reads: Sequence[Read] = ()
        self._encoder: SliceEncoder | None = None
        is_direct = layout.is_complete and layout.fields and not (decoder.transform or layout.keeps_missing)
        self.fast_path = self._compile() if is_direct and self._shape.is_projection else None

    def encoder(self, encoding: Encoding) -> SliceEncoder | None:
        """What reads the same fields in the kernel."""
        if self.fast_path and not (self._encoder and self._encoder.encoding is encoding):
            self._encoder = SliceEncoder(self._decoder, self._layout, self.fast_path, self._reads, encoding)
        return self._encoder

    def learn(self, examples: Sequence[Mapping[str, Any]], *, are_usual: bool) -> None:
        """Take in the payloads' values of good records that the fast path passed over."""
        if self._shape.is_active or self._layout.new_fields == "ignore":
            before = dict(self._paths), dict(self._ignored), set(self._plain)
            objects: Counter[Path] = Counter()
            for fields in examples:
                self._walk(fields, (), objects)
            if are_usual:
                self._plain = {path for path, lead in objects.items() if lead < 0}
            if (self._paths, self._ignored, self._plain) != before:
                self.fast_path = self._compile()
        if self.fast_path:
            self.fast_path.learn(examples)

    def _walk(self, fields: Mapping[str, Any], parent: Path, objects: Counter[Path]) -> None:
        shape = self._shape
        for key, value in fields.items():
            objects[path := (*parent, key)] += 1 if isinstance(value, dict) else -1
            if shape.omits(path):
                self._ignore(path, value)
            elif isinstance(value, dict) and shape.descends(path):
                self._walk(value, path, objects)
            elif (name := shape.name_of(path)) is None:
                continue
            elif name in self._paths:
                self._paths[name] = path
            elif self._layout.new_fields == "ignore" or (value is None and shape.depth):
                self._ignore(path, value)

    def _ignore(self, path: Path, value: object) -> None:
        if path in self._ignored or len(self._ignored) < _MOST_IGNORED_FIELDS:
            kinds = {self._ignored.get(path, Kind.UNKNOWN), _CHEAP_KINDS.get(type(value), Kind.JSON)}
            kinds.discard(Kind.UNKNOWN)
            self._ignored[path] = Kind.JSON if len(kinds) > 1 else next(iter(kinds), Kind.UNKNOWN)

    def _compile(self) -> FastPath | None:
        self._encoder = None
        shape, paths = self._shape, [*filter(None, self._paths.values()), *self._ignored]
        if any(len(path) >= self._decoder.format.settings["max_depth"] for path in paths if len(path) > 1):
            return None
        # Where some records have an object and others a plain value, the rarer ones take the slow path.
        paths = [path for path in paths if self._plain.isdisjoint(path[:n] for n in range(1, len(path)))]
        parents = {path[:end] for path in paths for end in range(1, len(path))}
        read = set(paths) - parents
        reads = []
        for column in self._layout.fields:
            found = self._paths[column.field] if self._paths[column.field] in read else None
            convert, in_bulk = self._layout.conversion(column)
            dropped = shape.dropped_inside(found) if found else ()
            reads.append(
                Read(column, found, convert, in_bulk, dropped, not (found and shape.descends(found)))
            )
        for path, kind in self._ignored.items():
            if path in read:
                column = Column(name="", field="", type=Type(kind=kind))
                takes_objects = shape.omits(path) or not shape.descends(path)
                reads.append(Read(column, path, takes_objects=takes_objects, is_kept=False))
        self._reads = reads
        return self._decoder.format.fast_path(reads)
