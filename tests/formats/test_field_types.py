import pytest

from headrace.contracts.columns import Kind, Type
from tests.formats.writers import avsc, decode, decoder, logical, proto, record

INTEGER, FLOAT, BOOLEAN, TEXT, BYTES, JSON, TIMESTAMP, DECIMAL = (
    Type(kind=Kind(name))
    for name in ["integer", "float", "boolean", "text", "bytes", "json", "timestamp", "decimal"]
)
UINT64 = Type(kind=Kind.DECIMAL, length=20, scale=0)


def struct(**fields):
    return Type(kind=Kind.STRUCT, fields=tuple(fields.items()))


def array(item):
    return Type(kind=Kind.ARRAY, item=item)


def mapping(item):
    return Type(kind=Kind.MAP, item=item)


AVRO = {
    "int": ("int", INTEGER),
    "optional long": (["null", "long"], INTEGER),
    "float": ("float", FLOAT),
    "boolean": ("boolean", BOOLEAN),
    "string": ("string", TEXT),
    "enum": ({"type": "enum", "name": "E", "symbols": ["A"]}, TEXT),
    "fixed": ({"type": "fixed", "name": "F", "size": 2}, BYTES),
    "date": (logical("date", "int"), Type(kind=Kind.DATE)),
    "time": (logical("time-millis", "int"), Type(kind=Kind.TIME)),
    "uuid": (logical("uuid", "fixed", name="U", size=16), Type(kind=Kind.UUID)),
    "timestamp": (logical("timestamp-micros", "long"), TIMESTAMP),
    "local timestamp": (logical("local-timestamp-millis", "long"), Type(kind=Kind.LOCAL_TIMESTAMP)),
    "nanoseconds": (logical("timestamp-nanos", "long"), TEXT),
    "a logical type on the wrong type": (logical("timestamp-nanos", "int"), INTEGER),
    "decimal": (
        logical("decimal", "bytes", precision=38, scale=2),
        Type(kind=Kind.DECIMAL, length=38, scale=2),
    ),
    "a wider decimal": (logical("decimal", "bytes", precision=39), DECIMAL),
    "duration": (
        logical("duration", "fixed", name="D", size=12),
        struct(months=INTEGER, days=INTEGER, milliseconds=INTEGER),
    ),
    "map of arrays": ({"type": "map", "values": {"type": "array", "items": "bytes"}}, mapping(array(BYTES))),
    "array of nulls": ({"type": "array", "items": "null"}, array(JSON)),
    "a null field": (["null", record("I", a="null", b="int", c=["null"])], struct(b=INTEGER)),
    "only null fields": (record("I", a="null"), JSON),
    "no fields": (record("I"), JSON),
    "several branches": (["null", "int", "string"], JSON),
    "the schema itself": (["null", "R"], JSON),
    "recursion": (
        record("I", n="int", more={"type": "array", "items": "I"}),
        struct(n=INTEGER, more=array(JSON)),
    ),
    "one record twice": (
        record("I", a=record("J", n="int"), b="J"),
        struct(a=struct(n=INTEGER), b=struct(n=INTEGER)),
    ),
}
PROTOBUF = {
    "sint32": INTEGER,
    "fixed32": INTEGER,
    "optional sfixed64": INTEGER,
    "float": FLOAT,
    "bool": BOOLEAN,
    "string": TEXT,
    "bytes": BYTES,
    "E": TEXT,
    "uint64": None,
    "google.protobuf.UInt64Value": None,
    "repeated fixed64": array(UINT64),
    "map<int32, google.protobuf.UInt64Value>": mapping(UINT64),
    "google.protobuf.BytesValue": BYTES,
    "google.protobuf.Timestamp": TIMESTAMP,
    "google.protobuf.Duration": TEXT,
    "google.protobuf.Struct": JSON,
    "google.protobuf.ListValue": JSON,
    "repeated google.protobuf.Value": array(JSON),
    "google.protobuf.Empty": JSON,
    "google.protobuf.Any": struct(type_url=TEXT, value=BYTES),
    "confluent.type.Decimal": DECIMAL,
    "M": JSON,
    "repeated Tree": array(struct(n=UINT64, children=mapping(JSON))),
}


def avro_types(schema):
    return decoder(format="avro", schema_file=avsc(schema)).format.field_types()


def protobuf_types(text):
    return decoder(format="protobuf", schema_file=proto(text), message_type="M").format.field_types()


@pytest.mark.parametrize(("declared", "expected"), AVRO.values(), ids=list(AVRO))
def test_avro_at_the_top_and_inside_a_record(declared, expected):
    assert avro_types(record(v=declared, nothing="null")) == {"v": expected}
    assert avro_types(record(v=record("Outer", v=declared))) == {"v": struct(v=expected)}


def test_avro_that_is_not_a_record():
    assert avro_types(["null", record(n="int")]) == {"n": INTEGER}
    assert avro_types([record("a.A", n="int"), record("B"), "int"]) == {"a.A": struct(n=INTEGER), "B": JSON}
    assert avro_types({"type": "map", "values": "int"}) == avro_types("int") == {}


def test_protobuf():
    fields = "".join(f"{declared} f{n} = {n};" for n, declared in enumerate(PROTOBUF, 1))
    types = protobuf_types(
        f'syntax = "proto3"; message M {{ {fields} }} enum E {{ A = 0; }}'
        "message Tree { uint64 n = 1; map<string, Tree> children = 2; }"
    )
    assert {declared: types.get(f"f{n}") for n, declared in enumerate(PROTOBUF, 1)} == PROTOBUF


def test_groups_and_extensions():
    text = "message M { optional group G = 1 { extensions 5; } } extend M.G { optional bool extra = 5; }"
    assert protobuf_types(text) == {"g": struct(**{"[extra]": BOOLEAN})}


def test_a_field_is_json_past_a_thousand_leaves():
    def wide(name, leaves):
        return record(name, **{f"f{n}": "int" for n in range(leaves)})

    types = avro_types(record(over=wide("A", 1001), within=wide("B", 1000)))
    assert (types["over"], len(types["within"].fields)) == (JSON, 1000)


def test_a_schema_that_doubles_with_each_level_in_many_fields():
    schema = record("L0", n="int")
    for level in range(1, 30):
        schema = record(f"L{level}", a=schema, b=f"L{level - 1}")
    types = avro_types(record(first=schema, **{f"f{n}": "L29" for n in range(5000)}, last="int"))
    assert (types.pop("last"), set(types.values())) == (INTEGER, {JSON})


def test_a_type_is_json_below_32_levels():
    schema, expected = {"type": "array", "items": "int"}, JSON
    for _ in range(32):
        schema, expected = {"type": "array", "items": schema}, array(expected)
    assert avro_types(record(v=schema)) == {"v": expected}


def test_the_schema_and_the_message_that_were_used_last_win(registry):
    text = 'syntax = "proto3"; message A { int32 v = 1; bool a = 2; } message B { string v = 1; }'
    first = registry.add(text, schemaType="PROTOBUF")
    second = registry.add('syntax = "proto3"; message A { bytes v = 1; }', schemaType="PROTOBUF")
    protobuf = decoder(format="protobuf", schema_registry=registry.url)
    for payload, expected in [(first + b"\0", INTEGER), (first + b"\2\2", TEXT), (second + b"\0", BYTES)] * 2:
        decode(protobuf, payload)
        assert protobuf.format.field_types() == {"v": expected, "a": BOOLEAN}
