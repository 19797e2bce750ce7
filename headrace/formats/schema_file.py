"""The file that `schema_file` names. It is read once, so every pipeline has the same, on any machine."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from headrace.contracts.text import decode_text
from headrace_checkpoint import ConfigError

from .avsc.schema import SchemaDocument
from .avsc.siblings import needed_siblings
from .codec import BadSchema, require_extra

_MOST_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class SchemaFile:
    """The content of a .proto file is the descriptor set that it compiles to.

    `siblings` has the name and the text of each other file that an Avro schema needs.
    """

    path: Path
    content: bytes = field(repr=False)
    siblings: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @classmethod
    def load(cls, value: object) -> "SchemaFile":
        if isinstance(value, cls):
            return value
        if not isinstance(value, str | os.PathLike):
            raise ValueError("the path of a file")
        path = Path(os.path.expanduser(value))  # noqa: PTH111  # Path's own raises on an unknown user.
        try:
            with path.open("rb") as stream:
                file = cls(path, stream.read(_MOST_BYTES + 1))
        except OSError as error:
            raise ConfigError(f"cannot read the schema_file {path.absolute()}: {error.strerror}") from None
        if len(file.content) > _MOST_BYTES:
            raise ConfigError(f"the schema_file {path} has over {_MOST_BYTES >> 20} MiB, so it is no schema")
        try:
            if path.suffix.lower() != ".proto":
                return file._with_siblings()
            require_extra("protobuf", "grpc_tools", "google.type")
            from .protoc import compile_file

            return cls(path, compile_file(path, file.text()))
        except BadSchema as error:
            raise ConfigError(f"the schema_file {path} is {error}") from None

    def _with_siblings(self) -> "SchemaFile":
        try:
            document = SchemaDocument(decode_text(self.content))
        except (UnicodeDecodeError, BadSchema):
            return self  # It may be a descriptor set. If not, the format says what is wrong with it.
        return replace(self, siblings=tuple(needed_siblings(self.path, document).items()))

    def text(self) -> str:
        try:
            return decode_text(self.content)
        except UnicodeDecodeError:
            raise ConfigError(f"the schema_file {self.path} is not UTF-8. Save it as UTF-8.") from None
