"""Compiles .proto text to a descriptor set, with the compiler in grpcio-tools."""

import base64
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace.contracts.text import decode_text
from headrace.formats.codec import BadSchema
from headrace_checkpoint import ThirdPartyUnavailable

from .built_in import CONFLUENT, common_folder, is_built_in, is_standard
from .source import Source, restore_map_entries

ROOT = "headrace-root.proto"
_NAME = "the Protobuf compiler"
_TIMEOUT_S = 60
_LONGEST_COMPLAINT = 600
_WARNING = re.compile(r": warning: |^WARNING: |^W\d{4} ")
# An import becomes a file, which must land inside the scratch folder.
_IMPORT = re.compile(r"(\w[\w.+-]*/)*\w[\w.+-]*")


def compile_file(path: Path, text: str) -> bytes:
    """Imports are looked for in the file's folder, then in each folder above it."""
    folders = path.absolute().parents
    try:
        return compile_sources(_with_imports(text, folders), folders=folders)
    except BadSchema as error:
        raise BadSchema(str(error).replace(ROOT, path.name)) from None


def _with_imports(text: str, folders: Sequence[Path]) -> dict[str, str]:
    """The root and the files that it imports, so that all are rewritten. The compiler reports any other."""
    sources, pending = {ROOT: text}, [text]
    while pending:
        for name in Source(pending.pop()).imports:
            if name not in sources and _is_import_name(name):
                with suppress(OSError, UnicodeDecodeError):
                    if found := next((f / name for f in folders if (f / name).is_file()), None):
                        sources[name] = decode_text(found.read_bytes())
                        pending.append(sources[name])
    return sources


def compile_sources(sources: Mapping[str, str], *, folders: Sequence[Path] = ()) -> bytes:
    """The set for `sources[ROOT]`, which comes last in it. A source is text, or a descriptor in base64.

    Without `folders`, the sources are a registry's. There an import may be missing, as long as no field needs
    it: Confluent's registry accepts that, and it is common for files that only define options.
    """
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    texts, compiled = _split(sources, is_registry=not folders)
    packages = {each.package for each in (*texts.values(), *compiled)}
    imports = {name for source in texts.values() for name in source.imports}
    imports.update(name for descriptor in compiled for name in descriptor.dependency)
    absent = [] if folders else sorted(imports - sources.keys())
    missing = [name for name in absent if _is_import_name(name) and not is_built_in(name)]
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        given, built_in = Path(scratch, "given"), Path(scratch, "built-in")
        given.mkdir()
        for name, text in (CONFLUENT | dict.fromkeys(missing, 'syntax = "proto3";')).items():
            _write(built_in, name, text)
        for name, source in texts.items():
            _write(given, name, source.rewritten(packages))
        Path(scratch, "in").write_bytes(FileDescriptorSet(file=compiled).SerializeToString())
        includes = [f"--proto_path={folder}" for folder in (given, *folders, built_in, common_folder())]
        try:
            _run(
                [*includes, "--descriptor_set_in=in", "--descriptor_set_out=out", "--include_imports"],
                scratch,
            )
        except BadSchema as error:
            note = f" It imports {', '.join(missing)[:255]}, for which it has no reference." * bool(missing)
            raise BadSchema(f"{error}{note}") from None
        result = FileDescriptorSet.FromString(Path(scratch, "out").read_bytes())
    for file in result.file:
        restore_map_entries(file)
    return bytes(result.SerializeToString())


def _split(sources: Mapping[str, str], *, is_registry: bool) -> tuple[dict[str, Source], list[Any]]:
    """The sources that are text, and the descriptors of the others."""
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.message import DecodeError

    texts, compiled = {}, []
    for name, text in sources.items():
        if is_registry and _is_import_name(name) and is_standard(name):
            continue
        try:
            descriptor = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        except (ValueError, DecodeError):
            texts[name] = Source(text)
        else:
            descriptor.name = name
            compiled.append(descriptor)
    return texts, compiled


def _is_import_name(name: str) -> bool:
    return len(name) <= 255 and _IMPORT.fullmatch(name) is not None


def _write(folder: Path, name: str, text: str) -> None:
    if not _is_import_name(name):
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
        lines = done.stderr.decode(errors="replace").replace(f"{folder}/given/", "").splitlines()
        # Dropping options leaves their imports unused, and those warnings would hide the error.
        complaint = " ".join(" ".join(line for line in lines if not _WARNING.search(line)).split())
        raise BadSchema(f"not a Protobuf schema: {complaint[:_LONGEST_COMPLAINT]}")
