"""One record's payload to its values: the size limit, the format, shaping, then the user's transform."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from headrace.contracts import Chunk, Option, Reject
from headrace.contracts.columns import Type
from headrace.contracts.options import choice, count, size, text
from headrace_checkpoint import Checkpoint, ConfigError

from .base import Format
from .debezium.options import DEBEZIUM_OPTIONS
from .debezium.recognition import ADVICE, is_change_event
from .json.framed import json
from .plain import Bytes, Text
from .registry.client import registry_url
from .schema_file import SchemaFile
from .shaping import SHAPING_OPTIONS, Shape
from .transforms import Transform
from .values import show


def _on_first_use(name: str) -> Callable[[Mapping[str, Any]], Format]:
    """Every pipeline's start would otherwise pay for the imports of every format."""
    return lambda settings: resolve_name(f"{__package__}.{name}")(settings)


FORMATS: Mapping[str, Callable[[Mapping[str, Any]], Format]] = {
    "json": json,
    "avro": _on_first_use("avro.codec:avro"),
    "protobuf": _on_first_use("protobuf.format:protobuf"),
    "debezium": _on_first_use("debezium.format:Debezium"),
    "text": Text,
    "bytes": Bytes,
}

FORMAT_OPTIONS: Sequence[Option] = (
    Option("format", f"What the payloads are: {', '.join(FORMATS)}.", choice(*FORMATS), "json"),
    Option(
        "schema_file",
        "The schema of every payload: an .avsc, a .proto, or a Protobuf descriptor set.",
        SchemaFile.load,
    ),
    Option(
        "schema_registry",
        "The URL of a Confluent-compatible registry, with any user and password in it.",
        registry_url,
        secret=True,
    ),
    Option("message_type", "The Protobuf message that the payloads are, if the schema has several.", text),
    Option("max_record_bytes", "A larger payload is a dead letter.", size, "16MiB"),
    Option("max_depth", "A value that is nested deeper is a dead letter.", count, 128),
    *SHAPING_OPTIONS,
    *DEBEZIUM_OPTIONS,
)
_ONLY_FOR = {
    "schema_file": ("avro", "protobuf"),
    "schema_registry": ("avro", "protobuf", "json", "debezium"),
    "message_type": ("protobuf",),
    **{option.name: ("json", "avro", "protobuf", "debezium") for option in SHAPING_OPTIONS},
    **{option.name: ("debezium",) for option in DEBEZIUM_OPTIONS},
}


class Decoder:
    """`values` and `fields` raise `Reject` for a bad record, and `UserCodeError` for a bad transform.

    They may block to ask a registry, and then raise `Unavailable` or `ConfigError`.
    """

    def __init__(
        self, settings: Mapping[str, Any], transform: Callable[..., Any] | None, *, is_keyed: bool = False
    ) -> None:
        _check_options(settings)
        self._is_keyed = is_keyed
        self.format = FORMATS[settings["format"]](settings)
        self.shape = Shape(settings)
        self.transform = None if transform is None else Transform(transform)
        # For the ids of the records that a transform gets.
        self.checkpoint = Checkpoint(epoch="")
        self.max_record_bytes: int = settings["max_record_bytes"]
        self._has_stored = False

    def is_tombstone(self, chunk: Chunk, index: int) -> bool:
        """Whether the payload holds no value. In a keyed table, empty text deletes its key too."""
        if self.format.reads_whole_records:
            return False
        if (payload := chunk.payloads[index]) is None or payload:
            return payload is None or self.format.is_null(payload)
        return not (
            (self.format.bare_field and not self._is_keyed) or self.format.is_empty_a_value(chunk, index)
        )

    def values(self, chunk: Chunk, index: int) -> list[Any]:
        """A record's values, for a handler. A tombstone has none, nor has a dropped record."""
        values = self.parse(chunk, index, for_storage=False)
        if self.shape.is_active:
            values = self._shaped(values)
        if (transform := self.transform) is None:
            return values
        for value in values:
            self._require_object(value)  # Or a stray `5` in the topic would crash the transform, for ever.
        return [each for value in values for each in transform.apply(value, chunk, index, self.checkpoint)]

    def fields(self, chunk: Chunk, index: int) -> list[dict[str, Any]]:
        """A record's values as mappings, each to become a row."""
        if self.transform is not None:
            return self.values(chunk, index)
        values = self.parse(chunk, index, for_storage=True)
        if name := self.format.bare_field:
            return [{name: value} for value in values]
        if self.shape.is_active:
            return self._shaped(values)
        for value in values:
            self._require_object(value)
        if values and not self._has_stored:
            self._has_stored = True
            if is_change_event(values[0]):
                log = logging.getLogger("headrace")
                log.warning(
                    "%s has Debezium's change events, which are stored as they are. %s", chunk.topic, ADVICE
                )
        return values

    def field_types(self) -> Mapping[str, Type]:
        """The types that writers' schemas give to the fields of rows. A transform need not follow them."""
        return {} if self.transform else self.shape.types(self.format.field_types())

    def _shaped(self, values: Sequence[Any]) -> list[dict[str, Any]]:
        for value in values:
            self._require_object(value)
        return [fields for fields in map(self.shape.apply, values) if fields is not None]

    def parse(self, chunk: Chunk, index: int, *, for_storage: bool) -> list[Any]:
        """The values as the payload has them."""
        payload = chunk.payloads[index]
        if self.format.reads_whole_records and len(payload or b"") <= self.max_record_bytes:
            return self.format.parse_record(chunk, index, for_storage=for_storage)
        if payload is None or self.is_tombstone(chunk, index):
            if chunk.envelope(index).key is None:
                state = "empty" if payload == b"" else "null"
                raise Reject(f"the payload is {state}, and the record has no key that it could delete")
            return []
        if len(payload) > self.max_record_bytes:
            raise Reject(
                f"the payload has {len(payload):,} bytes, and max_record_bytes is {self.max_record_bytes:,}"
            )
        format = self.format.for_record(chunk, index)
        return format.parse_for_storage(payload) if for_storage else format.parse(payload)

    def _require_object(self, value: object) -> None:
        if not isinstance(value, dict) and not self.format.bare_field:
            raise Reject(f"expected an object with fields, but the payload is {show(value)}")


def _check_options(settings: Mapping[str, Any]) -> None:
    for option, formats in _ONLY_FOR.items():
        if settings[option] and settings["format"] not in formats:
            raise ConfigError(
                f"{option} means nothing to format={settings['format']}. "
                f"Remove it, or set format to {' or '.join(formats)}."
            )
    if settings["schema_file"] and settings["schema_registry"]:
        raise ConfigError(
            "schema_file is for bare payloads, and schema_registry for those with a header. Keep one."
        )
