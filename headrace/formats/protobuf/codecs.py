"""From a descriptor set to the reading of one of its messages."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from headrace.contracts.options import suggest
from headrace.formats.codec import BadSchema, Codec
from headrace.formats.cursor import Cursor
from headrace.formats.errors import Malformed, too_deep
from headrace.formats.values import is_deeper

from .values import Converters, field_types
from .wire import Walk

_LIBRARY_DEPTH = 100  # It parses nothing deeper.
_BYTES_PER_FIELD = 4  # So that the limit on fields costs about the memory that the same JSON would.
_FEWEST_FIELDS_ALLOWED = 65_536
_MOST_INDEXES = 32
_HOW_TO_MAKE = "Name a .proto file, or what protoc --include_imports --descriptor_set_out writes."


class Schemas:
    """A descriptor set. Its last file is the one that was compiled, and the others are its imports."""

    def __init__(self, descriptor_set: bytes) -> None:
        pool = DescriptorPool()
        try:
            files = FileDescriptorSet.FromString(descriptor_set).file
            for file in files:
                pool.Add(file)
            self._files = [pool.FindFileByName(file.name) for file in files]
        except (DecodeError, TypeError, KeyError) as error:
            raise BadSchema(f"not a descriptor set with its imports: {error}. {_HOW_TO_MAKE}") from None
        if not files:
            raise BadSchema("empty")
        self.top_level = [self._files[-1].message_types_by_name[kind.name] for kind in files[-1].message_type]

    def named(self, name: str | None) -> Any:
        if name is None and len(self.top_level) == 1:
            return self.top_level[0]
        kinds = list(_with_nested([k for file in self._files for k in file.message_types_by_name.values()]))
        found = [kind for kind in kinds if name == kind.full_name] or [k for k in kinds if name == k.name]
        if len(found) == 1:
            return found[0]
        if not kinds:
            raise BadSchema("missing a message definition")
        choices = [kind.full_name for kind in found or (None if name else self.top_level) or kinds]
        raise BadSchema(
            f"unclear: message_type must name one of its messages. {suggest(name or '', choices)}"
        )


def _with_nested(kinds: Sequence[Any]) -> Iterator[Any]:
    for kind in kinds:
        if not kind.GetOptions().map_entry:
            yield kind
            yield from _with_nested(kind.nested_types)


class MessageCodec(Codec):
    def __init__(self, descriptor: Any, *, max_depth: int, max_record_bytes: int) -> None:
        self._descriptor = descriptor
        self._class = GetMessageClass(descriptor)
        self._max_depth = max_depth
        self._allowance = max(max_record_bytes // _BYTES_PER_FIELD, _FEWEST_FIELDS_ALLOWED)
        try:
            self._convert = Converters().message(descriptor)
        except (Malformed, RecursionError) as error:
            raise BadSchema(f"not usable: {error}") from None
        # A message takes two bytes or more, so a shorter payload cannot exceed the allowance.
        self._harmless_bytes = 2 * self._allowance // (_widest(descriptor) + 1)
        # A message makes two levels at most: its own, and that of a list or a map.
        self._may_be_too_deep = _nests(descriptor, max_depth // 2)
        self.field_types = field_types(descriptor)

    def read(self, payload: bytes, start: int) -> Any:
        body = payload[start:]
        if walked := len(body) > self._harmless_bytes:
            self._walk(body)
        try:
            message = self._class.FromString(body)
        except (DecodeError, UnicodeDecodeError) as error:
            self._walk(body)
            raise Malformed(f"not valid Protobuf: {error}") from None
        message.DiscardUnknownFields()
        if not walked and message.SerializePartialToString() != body:
            self._walk(body)
        value = self._convert(message)
        if self._may_be_too_deep and is_deeper(value, self._max_depth):
            raise too_deep(self._max_depth)
        return value

    def _walk(self, body: bytes) -> None:
        Walk(body, most_levels=_LIBRARY_DEPTH, allowance=self._allowance).message(self._descriptor)


def _inner(kinds: Iterable[Any]) -> set[Any]:
    return {field.message_type for kind in kinds for field in kind.fields if field.message_type}


def _nests(descriptor: Any, levels: int) -> bool:
    """Whether more than so many messages can lie one inside the other."""
    kinds = {descriptor}
    for _ in range(min(levels, _LIBRARY_DEPTH)):
        kinds = _inner(kinds)
    return bool(kinds)


def _widest(descriptor: Any) -> int:
    """The most fields that any message inside such a one can have."""
    seen, latest = {descriptor}, {descriptor}
    while latest := _inner(latest) - seen:
        seen |= latest
    return max(len(kind.fields) for kind in seen)


class IndexedCodec(Codec):
    """After a registry's header come the indexes that lead to one message of the schema's file."""

    def __init__(self, schemas: Schemas, preferred: str | None, **limits: int) -> None:
        self._schemas = schemas
        self._preferred = preferred
        self._limits = limits
        self._codecs: dict[tuple[int, ...], Codec] = {}  # Only paths that exist, so the schema bounds it.

    def read(self, payload: bytes, start: int) -> Any:
        cursor = Cursor(payload, start)
        if not 0 <= (count := cursor.zigzag()) <= _MOST_INDEXES:
            raise Malformed(f"the header claims {count} message indexes")
        path = tuple([cursor.zigzag() for _ in range(count)]) or (0,)
        if path not in self._codecs:
            try:
                self._codecs[path] = codec = MessageCodec(self._find(path), **self._limits)
            except BadSchema as error:
                raise Malformed(f"its schema is {error}") from None
            self.field_types = {**self.field_types, **codec.field_types}
        return self._codecs[path].read(payload, cursor.at)

    def _find(self, path: Sequence[int]) -> Any:
        # Serializers disagree on whether the hidden entry type of a map takes up an index.
        found = {self._follow(path, count_entries=count) for count in (True, False)} - {None}
        if not found:
            raise Malformed(f"its schema has no message at the indexes {list(path)}")
        if len(found) > 1:
            names = " or ".join(sorted(kind.full_name for kind in found))
            found = {kind for kind in found if self._preferred in (kind.name, kind.full_name)}
            if len(found) != 1:
                raise Malformed(f"the indexes {list(path)} may mean {names}; say which with message_type")
        return found.pop()

    def _follow(self, path: Sequence[int], *, count_entries: bool) -> Any:
        kinds = self._schemas.top_level
        for index in path:
            if not 0 <= index < len(kinds) or (kind := kinds[index]).GetOptions().map_entry:
                return None
            kinds = [
                inner for inner in kind.nested_types if count_entries or not inner.GetOptions().map_entry
            ]
        return kind
