import pytest

from headrace.contracts.columns import Kind, Type
from headrace.contracts.options import read_options
from headrace.schema.options import SCHEMA_OPTIONS
from headrace_checkpoint import ConfigError


def read(name, value):
    return read_options(SCHEMA_OPTIONS, {name: value}, of="a test")[name]


@pytest.mark.parametrize(
    "value",
    [
        "id:integer,a b:decimal(12,2)",
        " id : INTEGER , a b: Decimal( 12, 2 ),\r\n",
        ["id:integer", "a b:decimal(12,2)"],
        {"id": "integer", "a b": "decimal(12,2)"},
    ],
)
def test_columns(value):
    decimal = Type(kind=Kind.DECIMAL, length=12, scale=2)
    assert read("columns", value) == {"id": (Type(kind=Kind.INTEGER), None), "a b": (decimal, None)}


@pytest.mark.parametrize("value", ["id", "id:varchar", ":text", "a:text,a:text", "a:decimal(2,3)"])
def test_wrong_columns(value):
    with pytest.raises(ConfigError, match="option columns"):
        read("columns", value)


def test_metadata_columns():
    assert read("metadata_columns", "Key, _topic") == ["_topic", "_key"]
    with pytest.raises(ConfigError, match="position"):
        read("metadata_columns", "offset")
