"""A record's key as the values of the key's fields."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from headrace.contracts import Chunk, Envelope, Reject
from headrace_checkpoint import ConfigError

from .base import Format
from .decoder import FORMATS
from .json.parser import parse_exactly
from .registry.schema_ids import ID_HEADER, has_prefix
from .values import show

_KEY_ID_HEADER = "__key_schema_id"
_LOOKS_LIKE_JSON = re.compile(rb'\s*[\[{"]')


class KeyDecoder:
    """`of_payloads` are the settings of the payloads' format, and `settings` the sink's."""

    def __init__(
        self, fields: Sequence[str], settings: Mapping[str, Any], of_payloads: Mapping[str, Any]
    ) -> None:
        self._fields = fields
        self._chosen: str | None = settings["key_format"]
        self._registry = None if settings["key_schema_file"] else of_payloads["schema_registry"]
        self._format: Format | None = None
        name = self._chosen or of_payloads["format"]
        if settings["key_schema_file"] and name not in ("avro", "protobuf"):
            raise ConfigError("key_schema_file needs key_format=avro or key_format=protobuf")
        if self._chosen in ("avro", "protobuf") and not (self._registry or settings["key_schema_file"]):
            raise ConfigError(f"key_format={name} needs a schema: set key_schema_file or schema_registry")
        if name in ("json", "avro", "protobuf") and (self._registry or settings["key_schema_file"]):
            own = {"schema_file": settings["key_schema_file"], "message_type": settings["key_message_type"]}
            self._format = FORMATS[name]({**of_payloads, **own, "schema_registry": self._registry})

    def decode(self, envelope: Envelope, *, is_binary: bool) -> tuple[Any, ...] | bytes | str:
        """The values of a key that names its fields, or else its one value as text or as the bytes it has.

        `is_binary` says that the key's only column holds bytes. Raises `Reject`.
        """
        if (raw := envelope.key) is None:
            raise Reject(
                f"the record has no key to store in {', '.join(map(repr, self._fields))}. "
                "If the payload has that, set key_from=value"
            )
        if self._chosen == "text" or (is_binary and self._chosen is None):
            return self._plain(raw)
        headers = envelope.headers if self._format else ()
        ids = [(ID_HEADER, value) for name, value in headers if name == _KEY_ID_HEADER]
        try:
            if self._format and (ids or has_prefix(raw) or not self._registry):
                key = Chunk(
                    topic="", partition="", positions=[(0,)], payloads=[raw], messages=[Envelope(headers=ids)]
                )
                values = self._format.for_record(key, 0).parse_for_storage(raw)
                return self._picked(values[0] if len(values) == 1 else values)
            if self._chosen in ("avro", "protobuf"):
                raise Reject("it does not start with a registry's header")
            if self._chosen:
                return self._picked(parse_exactly(raw))
        except Reject as reject:
            raise Reject(f"the record's key cannot be read: {reject}. Check key_format") from None
        if _LOOKS_LIKE_JSON.match(raw):
            with suppress(Reject):  # Then it is text that only looks so.
                return self._picked(parse_exactly(raw))
        return self._plain(raw)

    def _picked(self, value: Any) -> tuple[Any, ...] | str:
        if isinstance(value, dict) and value.keys() == {"schema", "payload"}:  # Kafka Connect's.
            value = value["payload"]
        if isinstance(value, dict):
            if lacking := [field for field in self._fields if value.get(field) is None]:
                raise Reject(f"{show(value)} has no field {lacking[0]!r}")
            return tuple(value[field] for field in self._fields)
        if len(self._fields) > 1 and isinstance(value, list) and len(value) == len(self._fields):
            return tuple(value)
        if len(self._fields) > 1 or value is None or isinstance(value, list):
            raise Reject(f"{show(value)} is no object with the fields {', '.join(self._fields)}")
        return value if isinstance(value, str) else (value,)

    def _plain(self, raw: bytes) -> bytes:
        if len(self._fields) > 1:
            raise Reject(
                f"the record's key {show(raw)} is no object with the fields {', '.join(self._fields)}. "
                "If the payload has those, set key_from=value"
            )
        return raw
