"""Finds a message in a descriptor set, and reads payloads as that message."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from headrace.contracts.options import suggest
from headrace.formats.codec import BadSchema, Codec
from headrace.formats.cursor import Cursor
from headrace.formats.errors import Malformed, too_deep
from headrace.formats.values import is_deeper

from .evolution import keeps_meaning
from .types import field_types
from .values import Converters
from .wire import Walk, all_fields

_LIBRARY_DEPTH = 100  # It parses nothing deeper.
_BYTES_PER_FIELD = 4  # So that the limit on fields costs about the memory that the same JSON would.
_FEWEST_FIELDS_ALLOWED = 65_536
_MOST_INDEXES = 32
_HOW_TO_MAKE = "Name a .proto file, or what protoc --include_imports --descriptor_set_out writes."


class Schemas:
    """A descriptor set. Its last file is the one that was compiled, and the others are its imports."""

    def __init__(self, descriptor_set: bytes) -> None:
        self._pool = pool = DescriptorPool()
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

    def find(self, full_name: str) -> Any:
        try:
            return self._pool.FindMessageTypeByName(full_name)
        except KeyError:
            return None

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
        self.descriptor = descriptor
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
        Walk(body, most_levels=_LIBRARY_DEPTH, allowance=self._allowance).message(self.descriptor)


def _inner(kinds: Iterable[Any]) -> set[Any]:
    return {field.message_type for kind in kinds for field in all_fields(kind) if field.message_type}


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
    """All the messages of a registry's schema. The indexes that follow the schema id pick one of them."""

    def __init__(
        self, schemas: Schemas, preferred: str | None, *, declares_map_entries: bool, **limits: int
    ) -> None:
        self._schemas = schemas
        self._preferred = preferred
        # Serializers disagree on whether a map's entry type takes up an index, unless the text shows it.
        self._ways_to_count = (True,) if declares_map_entries else (True, False)
        self._limits = limits
        # Only messages that exist, so the schema bounds these two.
        self._by_path: dict[tuple[int, ...], MessageCodec] = {}
        self._by_name: dict[str, MessageCodec] = {}
        self._successors: WeakKeyDictionary[MessageCodec, MessageCodec | None] = WeakKeyDictionary()
        self._latest: MessageCodec | None = None

    def read(self, payload: bytes, start: int) -> Any:
        cursor = Cursor(payload, start)
        return self.select(cursor).read(payload, cursor.at)

    def select(self, cursor: Cursor) -> Codec:
        if not 0 <= (count := cursor.zigzag()) <= _MOST_INDEXES:
            raise Malformed(f"the header claims {count} message indexes")
        path = tuple([cursor.zigzag() for _ in range(count)]) or (0,)
        if path not in self._by_path:
            self._by_path[path] = self._codec(self._find(path))
        return self._use(self._by_path[path])

    def successor(self, older: MessageCodec) -> Codec | None:
        """The codec for this schema's version of an older schema's message, if it can stand in for that."""
        if older not in self._successors:
            kind = self._schemas.find(older.descriptor.full_name)
            is_usable = kind is not None and keeps_meaning(older.descriptor, kind)
            self._successors[older] = self._codec(kind) if is_usable else None
        codec = self._successors[older]
        return codec and self._use(codec)

    def _codec(self, kind: Any) -> MessageCodec:
        if kind.full_name not in self._by_name:
            try:
                self._by_name[kind.full_name] = MessageCodec(kind, **self._limits)
            except BadSchema as error:
                raise Malformed(f"its schema is {error}") from None
        return self._by_name[kind.full_name]

    def _use(self, codec: MessageCodec) -> MessageCodec:
        """Where two messages have a field of one name, the one that was used last gives its type."""
        if codec is not self._latest:
            self._latest = codec
            self.field_types = {**self.field_types, **codec.field_types}
        return codec

    def _find(self, path: Sequence[int]) -> Any:
        found = {self._follow(path, count_entries=count) for count in self._ways_to_count} - {None}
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
