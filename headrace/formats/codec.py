"""A codec reads the payloads that were written with one schema."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from headrace.contracts import Reject
from headrace.contracts.columns import Type
from headrace_checkpoint import ConfigError

from .base import Format
from .cursor import Cursor
from .errors import Malformed

_LOOKALIKES = {
    b"\0\0": "it looks framed for a registry, so try schema_registry",
    b"Obj\1": "it looks like an Avro container file, and a payload must be one bare value",
    b'{"': "it looks like JSON",
}


class BadSchema(Exception):
    """A schema cannot be used. The text completes the sentence "the schema is ...".

    Callers raise `ConfigError` for a file's schema, and `Reject` for a record's.
    """


class Codec(ABC):
    # The types of the top-level fields. One that is left out gets its type from its values.
    field_types: Mapping[str, Type] = MappingProxyType({})

    @abstractmethod
    def read(self, payload: bytes, start: int) -> Any:
        """The value that fills the payload from `start` on. Raises `Malformed`."""

    def select(self, cursor: Cursor) -> "Codec":
        """Read what follows a schema id, and return the codec that it picks. Raises `Malformed`."""
        return self


class Bare(Format):
    """Payloads that are one value of one schema and nothing else."""

    def __init__(self, settings: Mapping[str, Any], codec: Codec) -> None:
        super().__init__(settings)
        self._codec = codec

    def parse(self, payload: bytes) -> list[Any]:
        try:
            return [self._codec.read(payload, 0)]
        except Malformed as error:
            hints = [hint for start, hint in _LOOKALIKES.items() if payload.startswith(start)]
            if not hints and (advice := self.advice(error)):
                hints = [advice]
            raise Reject("; ".join([str(error.reject()), *hints])) from None

    def advice(self, error: Malformed) -> str | None:
        """A remedy to add to the dead letter's cause."""
        return None

    def field_types(self) -> Mapping[str, Type]:
        return self._codec.field_types


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"format={extra} needs {module}: pip install 'headrace[{extra}]'") from error
