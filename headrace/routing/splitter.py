"""Finds each record's route, and hands the routes' decoders what it had to decode for that."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import msgspec

from headrace.contracts import Chunk, Reject
from headrace.formats import Decoder
from headrace.formats.values import show
from headrace_checkpoint import Checkpoint, Position

from .fields import field_at, text_reader
from .template import Placeholder, Template, Values

Place: TypeAlias = tuple[str, Position]
# What a route gets of a record: the transform's results, or without one the indexes of the payload's values.
Share: TypeAlias = list[Any]


@dataclass(slots=True)
class Split:
    """Where the records of a batch go. They are numbered from 0, across its chunks."""

    # For each route, its records' indexes in each chunk, by the chunk's number.
    indexes: defaultdict[Values, dict[int, Sequence[int]]] = field(default_factory=lambda: defaultdict(dict))
    causes: dict[int, str] = field(default_factory=dict)
    skipped: list[int] = field(default_factory=list)
    # The numbers of the tombstones that have no field to go by, with their values of the other placeholders.
    tombstones: dict[int, tuple[str | bytes | None, ...]] = field(default_factory=dict)
    # The records whose rows go to several routes.
    spread: set[Place] = field(default_factory=set)


class RouteDecoder(Decoder):
    """`shares` has those of the route's records in the batch that it is not simply to decode."""

    shares: Mapping[Place, Share] = {}
    is_transformed = False

    def values(self, chunk: Chunk, index: int) -> list[Any]:
        if not self.is_transformed or self.is_tombstone(chunk, index):
            return super().values(chunk, index)
        return self.shares[chunk.partition, chunk.positions[index]]

    def parse(self, chunk: Chunk, index: int, *, for_storage: bool) -> list[Any]:
        values = super().parse(chunk, index, for_storage=for_storage)
        share = self.shares.get((chunk.partition, chunk.positions[index])) if self.shares else None
        return values if share is None else [values[number] for number in share]


class Splitter:
    def __init__(self, template: Template, decoder: Decoder) -> None:
        self._parts = template.parts
        self._decoder = decoder
        self.router = decoder.format.routing()
        self._paths = [part.path for part in self._parts if part.source == "field"]
        self._is_by_topic = not self.router and all(part.source == "topic" for part in self._parts)
        self._used = {*template.placeholders}
        self._read_text = (
            text_reader(decoder, self._paths) if len(self._paths) == len(self._parts) > 0 else None
        )
        self.shares: defaultdict[Values, dict[Place, Share]] = defaultdict(dict)
        # So that a batch which is split again, after a conflict, meets no transform twice.
        self._transformed: dict[Place, dict[Values, Share] | str] = {}

    def decoder_for(
        self, settings: Mapping[str, Any], transform: Callable[..., Any] | None, *, is_keyed: bool
    ) -> Decoder:
        if self._paths:
            decoder: Decoder = RouteDecoder(settings, transform, is_keyed=is_keyed)
            cast(RouteDecoder, decoder).is_transformed = self._decoder.transform is not None
            return decoder
        decoder = Decoder(settings, transform, is_keyed=is_keyed)
        if self.router:
            decoder.format = decoder.format.for_route(self.router)
        return decoder

    def split(self, chunks: Sequence[Chunk], checkpoint: Checkpoint) -> Split:
        self._decoder.checkpoint = checkpoint
        split, first, self.shares = Split(), 0, defaultdict(dict)
        for number, chunk in enumerate(chunks):
            for values, indexes in self._split_chunk(chunk, first, split).items() if chunk else ():
                split.indexes[values][number] = indexes
            first += len(chunk)
        return split

    def release(self) -> None:
        self.shares, self._transformed = defaultdict(dict), {}
        if self.router:
            self.router.release()

    def _split_chunk(self, chunk: Chunk, first: int, split: Split) -> Mapping[Values, Sequence[int]]:
        if self._is_by_topic:
            try:
                return {tuple(part.value_of(chunk.topic) for part in self._parts): range(len(chunk))}
            except Reject as reject:
                split.causes |= dict.fromkeys(range(first, first + len(chunk)), str(reject))
                return {}
        found: defaultdict[Values, list[int]] = defaultdict(list)
        rest: Sequence[int] = range(len(chunk))
        if self.router or self._read_text:
            rest = (self._by_format if self.router else self._by_text)(chunk, first, split, found)
        for index in rest:
            try:
                for values in self._routes_of(chunk, index, first + index, split):
                    found[values].append(index)
            except Reject as reject:
                split.causes[first + index] = str(reject)
        return {values: sorted(indexes) for values, indexes in found.items()}

    def _by_text(self, chunk: Chunk, first: int, split: Split, found: dict[Values, list[int]]) -> list[int]:
        """Place the records that are plain, and return the indexes of the others."""
        assert self._read_text is not None
        read, rest, groups = self._read_text, [], defaultdict[Any, list[int]](list)
        for index, payload in enumerate(chunk.payloads):
            try:
                groups[read(payload or b"")].append(index)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                rest.append(index)
        for group, indexes in groups.items():
            pairs = zip(self._parts, group if len(self._parts) > 1 else [group], strict=True)
            try:
                found[tuple(part.value_of(each) for part, each in pairs)] += indexes
            except Reject:
                rest += indexes
        return rest

    def _by_format(self, chunk: Chunk, first: int, split: Split, found: dict[Values, list[int]]) -> list[int]:
        assert self.router is not None
        names, limit = self.router.placeholders, self._decoder.max_record_bytes
        is_by_key = any(part.source == "key" for part in self._parts)
        seen: dict[tuple[str, ...], Values] = {}
        for index, payload in enumerate(chunk.payloads):
            try:
                if payload and len(payload) > limit:
                    self._decoder.parse(chunk, index, for_storage=True)  # It words the refusal.
                if (located := self.router.locate(chunk, index)) is None:
                    split.skipped.append(first + index)
                    continue
                if is_by_key or (values := seen.get(located)) is None:
                    given = dict(zip(names, located, strict=True))
                    values = seen[located] = tuple(
                        self._of_envelope(part, chunk, index)
                        if part.source != "format"
                        else part.value_of(given[part.path[0]])
                        if part in self._used
                        else given[part.path[0]]
                        for part in self._parts
                    )
                found[values].append(index)
            except Reject as reject:
                split.causes[first + index] = str(reject)
        return []

    def _routes_of(self, chunk: Chunk, index: int, number: int, split: Split) -> Sequence[Values]:
        known = tuple(
            None if part.source == "field" else self._of_envelope(part, chunk, index) for part in self._parts
        )
        if not self._paths:
            return [cast(Values, known)]
        if self._decoder.is_tombstone(chunk, index):
            self._decoder.parse(chunk, index, for_storage=True)  # It refuses one without a key.
            split.tombstones[number] = known
            return []
        place = chunk.partition, chunk.positions[index]
        if self._decoder.transform is None:
            shares = self._decode(chunk, index, known)
        else:
            shares = self._decode_once(place, chunk, index, known)
        if not shares:
            split.skipped.append(number)
        if len(shares) > 1:
            split.spread.add(place)
        if len(shares) > 1 or self._decoder.transform:
            for values, share in shares.items():
                self.shares[values][place] = share
        return list(shares)

    def _decode_once(
        self, place: Place, chunk: Chunk, index: int, known: Sequence[str | bytes | None]
    ) -> dict[Values, Share]:
        if place not in self._transformed:
            try:
                self._transformed[place] = self._decode(chunk, index, known)
            except Reject as reject:
                self._transformed[place] = str(reject)
        if isinstance(outcome := self._transformed[place], str):
            raise Reject(outcome)
        return outcome

    def _decode(self, chunk: Chunk, index: int, known: Sequence[str | bytes | None]) -> dict[Values, Share]:
        """A field is looked for in the finished row, and then in the payload."""
        decoder, shares = self._decoder, defaultdict[Values, Share](list)
        transform = decoder.transform
        for number, value in enumerate(decoder.parse(chunk, index, for_storage=transform is None)):
            if not isinstance(value, dict) and not decoder.format.bare_field:
                raise Reject(f"expected an object with fields, but the payload is {show(value)}")
            if (name := decoder.format.bare_field) and transform is None:
                value = {name: value}
            before = {path: field_at(value, path) for path in self._paths}
            if decoder.shape.is_active and (value := decoder.shape.apply(value)) is None:
                continue
            for row in transform.apply(value, chunk, index, decoder.checkpoint) if transform else [value]:
                values = tuple(
                    each
                    or part.value_of(before[part.path] if (at := field_at(row, part.path)) is None else at)
                    for part, each in zip(self._parts, known, strict=True)
                )
                shares[values].append(row if transform else number)
        return shares

    @staticmethod
    def _of_envelope(part: Placeholder, chunk: Chunk, index: int) -> str | bytes:
        if part.source == "topic":
            return part.value_of(chunk.topic)
        key = chunk.envelope(index).key
        return part.value_of(None if key is None else key.decode(errors="surrogateescape"))
