"""A writer's schema, made ready to read the payloads that were written with it."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from headrace.contracts import Reject
from headrace.contracts.columns import Type
from headrace_checkpoint import ConfigError

from .base import Format
from .errors import Malformed

_LOOKALIKES = {
    b"\0\0": "it looks framed for a registry, so try schema_registry",
    b"Obj\1": "it looks like an Avro container file, and a payload must be one bare value",
    b'{"': "it looks like JSON",
}


class BadSchema(Exception):
    """The text says what is wrong. For a file that is a `ConfigError`, and for a record's own a `Reject`."""


class Codec(ABC):
    # For the top-level fields whose values would suggest another type than the schema gives them.
    field_types: Mapping[str, Type] = MappingProxyType({})

    @abstractmethod
    def read(self, payload: bytes, start: int) -> Any:
        """The value that fills the payload from `start` on. Raises `Malformed`."""


class Bare(Format):
    """Payloads that are one value of one schema and nothing else."""

    def __init__(self, settings: Mapping[str, Any], codec: Codec) -> None:
        super().__init__(settings)
        self._codec = codec

    def parse(self, payload: bytes) -> list[Any]:
        try:
            return [self._codec.read(payload, 0)]
        except Malformed as flaw:
            hints = [hint for start, hint in _LOOKALIKES.items() if payload.startswith(start)]
            raise Reject("; ".join([str(flaw.reject()), *hints])) from None

    def field_types(self) -> Mapping[str, Type]:
        return self._codec.field_types


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"format={extra} needs {module}: pip install 'headrace[{extra}]'") from error
