"""What a template and `routes` may say, and a format that routes by itself."""

import json

import pytest

import headrace
from headrace import ConfigError, Reject
from headrace.formats import decoder
from headrace.formats.json.parser import Json
from headrace.formats.routing import FormatRouting
from headrace.testing.memory import MemorySource
from tests.routing.test_tables import routes
from tests.support import catch_up, ids, send

REFUSED = {
    "an empty placeholder": ("{}", {}, "no placeholder"),
    "a token after a dot": ("{topic.1}", {}, r"\{topic\[1\]\}"),
    "a token of a field": ("{type[1]}", {}, "only a topic or a subject"),
    "routes without a placeholder": ("events", {"routes": "a?key=id"}, "needs a sink with a placeholder"),
    "a route without options": ("{type}", {"routes": "a"}, r"orders\?key=id"),
    "a misspelt option": ("{type}", {"routes": "a?kye=id"}, "route 'a' has no option 'kye'"),
    "a wrong value": ("{type}", {"routes": {"a": {"new_fields": "x"}}}, "new_fields"),
    "a misspelt topic": ("t_{topic}", {"routes": "t_event?drop=x"}, "Did you mean 't_events'"),
    "a table for a route": ("{type}", {"routes": "a?table=b"}, "no option 'table'"),
    "shaping after a transform": ("{type}", {"routes": "a?drop=x", "transform": dict}, "only the sink's"),
}


@pytest.mark.parametrize(("table", "options", "words"), REFUSED.values(), ids=list(REFUSED))
def test_what_is_refused(memory, store, table, options, words):
    with pytest.raises(ConfigError, match=words):
        headrace.Ingest(memory.url("events"), store.sink(table), **options)


async def test_tokens_of_a_topic_and_a_subject(memory, store, monkeypatch):
    monkeypatch.setattr(MemorySource, "key_word", "subject")
    topic = memory.create_topic("shop.public.orders")
    keys = [b"orders.nz.paid", b"orders.nz.sent", b"orders.de", b"orders"]
    memory.produce(topic, [b'{"id": %d}' % number for number in range(4)], keys=keys)
    status = await catch_up(memory.url(topic), store.sink("{topic[-1]}_{subject[1]}"))
    assert (ids(store, "orders_nz"), ids(store, "orders_de"), status.dead_letters) == ([0, 1], [2], 1)


async def test_each_topic_can_have_its_own_format(memory, store):
    send(memory, [1], memory.create_topic("events"))
    memory.produce(memory.create_topic("logs"), [b"plain"])
    await catch_up(memory.url("events", "logs"), store.sink("{topic}"), routes={"logs": {"format": "text"}})
    assert (ids(store), store.execute("SELECT * FROM logs")) == ([1], [("plain",)])


class _BySource(FormatRouting):
    default_table = "{table}"
    placeholders = ("schema", "table")

    def locate(self, chunk, index):
        source = json.loads(chunk.payloads[index]).get("from")
        return source and tuple(source.split("."))

    def route_options(self, chunk, index):
        if chunk.envelope(index).key is None:
            raise Reject("it has no key")
        return {"key": "id", "unknown_to_the_sink": 1}


class _Sourced(Json):
    def routing(self):
        return _BySource()

    def for_route(self, router):
        self.parse_for_storage = lambda payload: [json.loads(payload)["row"]]
        return self

    def fast_path(self, reads):
        return None


@pytest.mark.parametrize(
    ("query", "expected"),
    [("", {"users": [1], "b_users": [2]}), ("?table=everyone", {"everyone": [1, 2]})],
    ids=["by its own template", "into one table"],
)
async def test_a_format_that_routes(memory, store, monkeypatch, query, expected):
    monkeypatch.setitem(decoder.FORMATS, "json", _Sourced)
    source = memory.url(memory.create_topic("events"))
    events = [
        {"from": f"{schema}.users", "row": {"id": n, "n": n}} for schema, n in (("a", 1), ("a", 1), ("b", 2))
    ]
    for turn in range(2):
        keys = [b"1" if turn else None, b"1", b"2", None]
        memory.produce("events", [json.dumps(each).encode() for each in (*events, {})], keys=keys)
        status = await catch_up(source, store.url + query, name="events")
        assert (status.dead_letters, status.skipped) == (1 - turn, 1)
    assert {name: ids(store, name) for name in routes(store).values()} == expected
