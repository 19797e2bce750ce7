"""Protobuf's schema language to a descriptor set, by the compiler in grpcio-tools."""

import base64
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from headrace_checkpoint import ThirdPartyUnavailable

from .codec import BadSchema

ROOT = "headrace-root.proto"
_NAME = "the Protobuf compiler"
_TIMEOUT_S = 60
_LONGEST_COMPLAINT = 600
# An import becomes a file, which must land inside the scratch folder.
_IMPORT = re.compile(r"(\w[\w.+-]*/)*\w[\w.+-]*")
# Confluent's registry has these built in, so schemas import them without a reference.
_CONFLUENT = {
    "confluent/meta.proto": """
        syntax = "proto3";
        package confluent;
        import "google/protobuf/descriptor.proto";
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta {
          string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4;
        }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }
    """,
    "confluent/type/decimal.proto": """
        syntax = "proto3";
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    """,
}


def compile_file(path: Path, text: str) -> bytes:
    """Imports are looked for in the file's folder, then in each folder above it."""
    try:
        return compile_sources({ROOT: text}, folders=path.absolute().parents)
    except BadSchema as error:
        raise BadSchema(str(error).replace(ROOT, path.name)) from None


def compile_sources(sources: Mapping[str, str], *, folders: Sequence[Path] = ()) -> bytes:
    """The set for `sources[ROOT]`, which comes last in it. A source is text, or a descriptor in base64."""
    from google import type as common_types
    from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
    from google.protobuf.message import DecodeError

    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        given, built_in = Path(scratch, "given"), Path(scratch, "built-in")
        given.mkdir()
        for name, text in _CONFLUENT.items():
            _write(built_in, name, text)
        compiled = FileDescriptorSet()
        for name, text in sources.items():
            try:
                descriptor = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
            except (ValueError, DecodeError):
                _write(given, name, text)
            else:
                descriptor.name = name
                compiled.file.append(descriptor)
        Path(scratch, "in").write_bytes(compiled.SerializeToString())
        common = Path(next(iter(common_types.__path__))).parents[1]
        includes = [f"--proto_path={folder}" for folder in (given, *folders, built_in, common)]
        _run([*includes, "--descriptor_set_in=in", "--descriptor_set_out=out", "--include_imports"], scratch)
        return Path(scratch, "out").read_bytes()


def _write(folder: Path, name: str, text: str) -> None:
    if not _IMPORT.fullmatch(name) or len(name) > 255:
        raise BadSchema(f"not a Protobuf schema: {name[:255]!r} is no name for an import")
    try:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise BadSchema(f"not a Protobuf schema: the import {name!r} clashes with another") from None


def _run(arguments: Sequence[str], folder: str) -> None:
    # In a process of its own, because it prints its complaints and aborts on some input.
    command = [sys.executable, "-m", "grpc_tools.protoc", *arguments, ROOT]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise ThirdPartyUnavailable(_NAME, f"{_NAME} did not finish in {_TIMEOUT_S} s") from None
    # A Ctrl-C reaches it too, which is not the schema's fault.
    if done.returncode < 0 and -done.returncode not in (signal.SIGABRT, signal.SIGSEGV):
        raise ThirdPartyUnavailable(_NAME, f"{_NAME} was ended by signal {-done.returncode}")
    if done.returncode:
        complaint = " ".join(done.stderr.decode(errors="replace").replace(f"{folder}/given/", "").split())
        raise BadSchema(f"not a Protobuf schema: {complaint[:_LONGEST_COMPLAINT]}")
