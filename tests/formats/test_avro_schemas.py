import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import ConfigError, Reject
from headrace.formats.schema_file import SchemaFile
from tests.formats.mock_registry import refer
from tests.formats.writers import avsc, decode, decoder, logical, record

INNER = record("Inner", n="int")
ONE, TWO = {"n": 1}, {"n": 2}
PLACE = record("shop.Place", n="int")
ORDER = record("shop.Order", to="Place")

ACCEPTED = {
    "names with any characters": (record("my-db.tablé$1", **{"a b": "int"}), b"\2", {"a b": 1}),
    "symbols with any characters": ({"type": "enum", "name": "E", "symbols": ["é", "n/a"]}, b"\2", "n/a"),
    "a type inside a type": (record(v={"type": {"type": "array", "items": "int"}}), b"\2\2\0", {"v": [1]}),
    "a union inside a type": (record(v={"type": ["null", "int"]}), b"\2\2", {"v": 1}),
    "a name inside a type": (record(a=INNER, b={"type": "Inner"}), b"\2\4", {"a": ONE, "b": TWO}),
    "a name before its definition": (record(a="Inner", b=INNER), b"\2\4", {"a": ONE, "b": TWO}),
    "a definition twice": (
        record(a=INNER, b=INNER | {"doc": "again"}, c="Inner"),
        b"\2\4\2",
        {"a": ONE, "b": TWO, "c": ONE},
    ),
    "a null namespace is the enclosing one": (
        record("x.R", a=INNER | {"namespace": None}, b="x.Inner"),
        b"\2\4",
        {"a": ONE, "b": TWO},
    ),
    "a name without a namespace, from inside one": (
        record("x.R", a=INNER | {"namespace": ""}, b="Inner", c=".Inner"),
        b"\2\4\2",
        {"a": ONE, "b": TWO, "c": ONE},
    ),
    "the enclosing namespace comes first": (
        record("x.R", a=record(".Inner", s="string"), b=INNER, c="Inner"),
        b"\0\2\4",
        {"a": {"s": ""}, "b": ONE, "c": TWO},
    ),
    "a record named as a keyword": (record(a=record("map", n="int"), b="map"), b"\2\4", {"a": ONE, "b": TWO}),
    "an error": (INNER | {"type": "error"}, b"\2", ONE),
    "aliases and an order of any shape": (
        INNER | {"aliases": 7, "fields": [{"name": "n", "type": "int", "aliases": "m", "order": "up"}]},
        b"\2",
        ONE,
    ),
    "a default that is no symbol": (
        {"type": "enum", "name": "E", "symbols": ["A"], "default": "B"},
        b"\0",
        "A",
    ),
    "a logical type that is no string": (logical(["date"], "int"), b"\2", 1),
    "a decimal without a precision": (logical("decimal", "bytes"), b"\2\7", b"\7"),
    "a decimal of no digits": (logical("decimal", "bytes", precision=0), b"\2\7", b"\7"),
    "a precision in quotes": (logical("decimal", "bytes", precision="9"), b"\2\7", b"\7"),
    "a scale over the precision": (logical("decimal", "bytes", precision=2, scale=3), b"\2\7", b"\7"),
    "a negative scale": (logical("decimal", "bytes", precision=2, scale=-1), b"\2\7", b"\7"),
    "a vast scale": (logical("decimal", "bytes", precision=10**30, scale=10**30), b"\2\7", b"\7"),
    "a precision that its fixed holds": (
        logical("decimal", "fixed", name="D", size=1, precision=2),
        b"\7",
        7,
    ),
    "one that it does not": (logical("decimal", "fixed", name="D", size=1, precision=3), b"\7", b"\7"),
}
REFUSED = {
    "two meanings of a name": (
        record(a=INNER, b=record("Inner", n="long"), c="Inner"),
        "Inner has two definitions that differ",
    ),
    "a field twice": (INNER | {"fields": INNER["fields"] * 2}, "need names that differ"),
    "no fields": ({"type": "record", "name": "R"}, "the fields of R are not an array"),
    "no name": ({"type": "record", "fields": []}, "record needs a name"),
    "a field without a type": (INNER | {"fields": [{"name": "n"}]}, "the field 'n' of Inner has no \"type\""),
    "null without quotes": (record(v=[None, "int"]), 'write "null" in quotes'),
    "items beside a field's type": (
        INNER | {"fields": [{"name": "n", "type": "array", "items": "int"}]},
        'needs "type": {"type": "array"',
    ),
}


def reader(schema_file):
    return decoder(format="avro", schema_file=schema_file)


def save(folder, **schemas):
    for name, schema in schemas.items():
        (folder / f"{name}.avsc").write_text(json.dumps(schema))
    return folder / f"{next(iter(schemas))}.avsc"


@pytest.mark.parametrize(("schema", "payload", "expected"), ACCEPTED.values(), ids=list(ACCEPTED))
def test_a_schema_that_some_writer_uses(schema, payload, expected):
    assert decode(reader(avsc(schema)), payload) == expected


@pytest.mark.parametrize(("schema", "words"), REFUSED.values(), ids=list(REFUSED))
def test_a_schema_that_cannot_be_read_with(schema, words):
    with pytest.raises(ConfigError, match=words):
        reader(avsc(schema))


def test_comments_are_skipped_but_not_inside_strings(tmp_path):
    (path := tmp_path / "a.avsc").write_text(
        '/* A "licence"\n */ {"type": "enum", // it\'s "odd\n "name": "E", "symbols": ["a\\"//b/*"]} // end'
    )
    assert decode(reader(path), b"\0") == 'a"//b/*'
    path.write_text("/* one\ntwo */\n{,}")
    with pytest.raises(ConfigError, match="line 3 column 2"):
        reader(path)


KEYS = st.sampled_from(["type", "name", "namespace", "fields", "items", "symbols", "size", "logicalType"])
WORDS = st.sampled_from(
    ["record", "enum", "fixed", "array", "map", "int", "null", "decimal", "A", "", 1, None]
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.recursive(WORDS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12))
def test_any_json_is_a_schema_or_is_refused(schema):
    try:
        reader(avsc(record(v=schema)))
    except ConfigError as error:
        assert "not an Avro schema" in str(error)


def test_a_reference_that_the_schema_defines_again(registry):
    registry.add(PLACE, subject="place")
    registry.add(record("shop.Stop", at=PLACE), subject="stop")
    references = [refer("shop.Place", "place"), refer("shop.Stop", "stop")]
    header = registry.add(record(a=PLACE, b="shop.Place", c="shop.Stop"), references=references)
    value = decode(decoder(format="avro", schema_registry=registry.url), header + b"\2\4\2")
    assert value == {"a": ONE, "b": TWO, "c": {"at": ONE}}


def test_names_in_sibling_files_travel_with_the_schema_file(tmp_path):
    place = record("shop.Place", zone="geo.Zone", next=["null", "Order"])
    path = save(tmp_path, order=ORDER, a=place, b=[record("geo.Zone", n="int")], unused=record(v="Nowhere"))
    (tmp_path / "broken.avsc").write_text("{")
    sent = pickle.dumps(SchemaFile.load(path))
    for file in tmp_path.iterdir():
        file.unlink()
    schema_file = pickle.loads(sent)
    assert [name for name, _ in schema_file.siblings] == ["a.avsc", "b.avsc"]
    assert decode(reader(schema_file), b"\2\0") == {"to": {"zone": ONE, "next": None}}


def test_a_name_that_no_sibling_defines(tmp_path):
    (tmp_path / "place.avsc").write_text("{")
    with pytest.raises(ConfigError, match=r"'shop.Place' is not defined.*same folder.*Skipped.*place.avsc"):
        reader(save(tmp_path, order=ORDER))


def test_siblings_that_disagree(tmp_path):
    other = record("shop.Place", s="string")
    path = save(tmp_path, order=ORDER, place=PLACE, same=PLACE, holder=record(v=other))
    assert decode(reader(path), b"\2") == {"to": ONE}
    save(tmp_path, old=other)
    with pytest.raises(ConfigError, match=r"two definitions that differ, in old.avsc and \w+.avsc"):
        reader(path)


@pytest.mark.parametrize("definitions", [[PLACE, ORDER], [ORDER, PLACE]])
def test_an_array_of_definitions_is_the_one_that_uses_the_others(tmp_path, definitions):
    path = save(tmp_path, all=definitions)
    assert decode(reader(path), b"\2") == {"to": ONE}
    with pytest.raises(Reject, match=r"read as shop\.Order.*an array of the branches' full names"):
        decode(reader(path), b"\2\2")
    assert decode(reader(save(tmp_path, union=["shop.Place", "shop.Order"])), b"\2\2") == {
        "shop.Order": {"to": ONE}
    }


def test_an_array_of_unrelated_definitions_is_a_union(tmp_path):
    path = save(tmp_path, all=[PLACE, INNER])
    assert decode(reader(path), b"\2\4") == {"Inner": TWO}
    with pytest.raises(Reject, match=r"read as a union.*only that type's full name"):
        decode(reader(path), b"\4")
    assert decode(reader(save(tmp_path, one="Inner")), b"\4") == TWO
