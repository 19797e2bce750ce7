"""The .proto files that a schema may import without bringing them: Google's and Confluent's."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path

CONFLUENT = {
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
    "confluent/type/variant.proto": """
        syntax = "proto3";
        package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }
    """,
    # The path that older versions of Confluent's Python and Go clients register.
    "confluent/types/decimal.proto": 'syntax = "proto3"; import public "confluent/type/decimal.proto";',
}


def common_folder() -> Path:
    """The folder that holds google/type and the rest of googleapis-common-protos."""
    from google import type as common_types

    return Path(next(iter(common_types.__path__))).parents[1]


def _compiler_folder() -> Path:
    return Path(str(files("grpc_tools")), "_proto")


def is_standard(name: str) -> bool:
    """Whether our copy of this import is used even if a registry has one.

    A registry prints these files from their descriptors, and the compiler refuses some of what it prints.
    """
    return name in CONFLUENT or (_compiler_folder() / name).is_file()


def is_built_in(name: str) -> bool:
    return is_standard(name) or (name.startswith("google/") and (common_folder() / name).is_file())


@cache
def files_by_type() -> Mapping[str, str]:
    """The import for each type that Confluent's registry has built in, by the type's full name."""
    found = {f"confluent.type.{n}": f"confluent/type/{n.lower()}.proto" for n in ("Decimal", "Variant")}
    for folder, package in ((_compiler_folder(), "protobuf"), (common_folder(), "type")):
        for path in (folder / "google" / package).glob("*.proto"):
            for name in re.findall(r"^(?:message|enum) (\w+)", path.read_text("utf-8"), re.MULTILINE):
                found[f"google.{package}.{name}"] = f"google/{package}/{path.name}"
    return found
