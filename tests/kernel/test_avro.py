"""The kernel and the slow path make the same rows and the same dead letters of Avro."""

import random
import struct

import pytest

from headrace.contracts.columns import Kind, Type
from headrace.formats.avro.types import field_types
from headrace.formats.avsc.names import resolve
from headrace.formats.avsc.schema import SchemaDocument
from headrace.sinks.files.types import capabilities
from tests.formats.writers import avro_bytes, avsc, record
from tests.kernel.avro_values import SCHEMAS, payloads_of
from tests.kernel.differential import SEED, column, needs_kernel, vouched_for

pytestmark = [needs_kernel, pytest.mark.usefixtures("kernel_for_every_slice")]

INTEGER, TEXT, JSON = (Type(kind=kind) for kind in (Kind.INTEGER, Kind.TEXT, Kind.JSON))
OTHERS = [
    TEXT,
    Type(kind=Kind.INTEGER, bits=16),
    Type(kind=Kind.FLOAT, bits=32),
    Type(kind=Kind.DECIMAL, length=12, scale=1),
    Type(kind=Kind.TIMESTAMP, scale=0),
]


@pytest.mark.parametrize("name", SCHEMAS)
def test_each_type_into_its_own_column_and_into_others(name):
    schema = record(v=SCHEMAS[name], t="int")
    sent = payloads_of(schema, random.Random(SEED), 150)
    own = field_types(resolve(SchemaDocument(avsc(schema).text()))).get("v", JSON)
    own = capabilities({"partition_by": None, "nested": "json"}).storable(own)
    options = {"format": "avro", "schema_file": avsc(schema), "max_depth": 5}
    vouched = [
        vouched_for([column("v", to), column("t", INTEGER)], sent, **options) for to in (own, JSON, *OTHERS)
    ]
    assert bool(vouched[0]) != name.startswith("python's")
    vouched_for([column("t", INTEGER)], sent, drop="v", **options)


def test_flatten_select_and_conversions():
    schema = record(at="long", a=["null", record("A", x="int", b=record("B", y="string"))], rest="string")
    sent = payloads_of(schema, random.Random(SEED), 300)
    columns = [
        column("at", Type(kind=Kind.TIMESTAMP, scale=6)),
        column("a_x", INTEGER),
        column("a_b_y", TEXT),
    ]
    options = {"select": "at,a", "flatten": "all", "columns": "at:timestamp from epoch_ms"}
    assert vouched_for(columns, sent, format="avro", schema_file=avsc(schema), **options)


def test_each_record_is_read_with_the_schema_that_it_names(registry):
    schemas = [record(a="int", b="int"), record(b="int", a="int"), record(a="int"), record(a="int", c="int")]
    prefixes = [registry.add(schema) for schema in schemas]
    known = [p + avro_bytes(s, {"a": 1, "b": 2, "c": 3}) for p, s in zip(prefixes, schemas, strict=True)]
    sent = [*known, b"\0\0\0\0\x09\2\4", b"\0\0", registry.add("{") + b"\2\4"]
    columns = [column("a", INTEGER), column("b", INTEGER)]
    assert vouched_for(columns, sent, format="avro", schema_registry=registry.url) == known[:3]


def test_an_id_in_a_header_outranks_what_looks_like_a_prefix(registry):
    prefix, other = registry.add(record(a="float")), registry.add(record(b="boolean", a="double"))
    plain, ambiguous = prefix + struct.pack("<f", 1.5), prefix + struct.pack("<f", 2.5)
    columns = [column("a", Type(kind=Kind.FLOAT)), column("b", JSON)]
    options = {"format": "avro", "schema_registry": registry.url}
    headers = {plain: [("trace", b"1")], ambiguous: [("__value_schema_id", other)]}
    assert vouched_for(columns, [plain, ambiguous], headers=headers, **options) == [plain]


@pytest.mark.parametrize("to", [JSON, Type(kind=Kind.ARRAY, item=INTEGER)], ids=["json", "list"])
def test_a_forged_count_of_nulls_is_refused_alike(to):
    schema = record(v={"type": "array", "items": "null"})
    sent = [avro_bytes("long", count) + b"\0" for count in (3, 16_390, 16_400, 2**62)]
    assert sent[0] in vouched_for([column("v", to)], sent, format="avro", schema_file=avsc(schema))
