"""The NATS connector on a real server: where it starts, what it reads, and what it refuses."""

import socket
from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from nats import connect

import headrace
from headrace.testing import Nats
from headrace.testing.rig import Rig, open_source
from integration_tests.harness import Feed, create_table
from tests.connectors.nats.support import add_durable, durable_of, receive
from tests.support import catch_up, ids, reset, soon

RETENTIONS = ["limits", "workqueue", "interest"]


@pytest.fixture
def store(sqlite_store):
    create_table(sqlite_store)
    return sqlite_store


@pytest.mark.parametrize("retention", RETENTIONS)
@pytest.mark.parametrize("filtered", [False, True], ids=["whole", "every other sequence"])
async def test_catches_up_and_leaves_only_a_floor(nats, store, retention, filtered):
    feed = Feed(nats, partitions=2, retention=retention)
    url = feed.url(subject=f"{feed.topic}.0") if filtered else feed.url()
    assert (await catch_up(url, store)).records == 0
    feed.send(10_000)  # The last is outside the filter.
    await catch_up(url, store, pipelines=3)
    feed.sent = feed.sent[::2] if filtered else feed.sent
    feed.audit(store).check()
    assert (store.checkpoint().floor(feed.topic), store.checkpoint().sequences) == (10_000, {})
    assert feed.backlog(store) == 0
    left = {"limits": 10_000, "workqueue": 5000 * filtered, "interest": 0}[retention]
    await soon(lambda: nats.api(f"STREAM.INFO.{feed.topic}")["state"]["messages"] == left)


async def test_the_filter_may_have_several_subjects_and_may_not_change(nats, store):
    feed = Feed(nats)
    feed.send(40)
    await catch_up(feed.url(subject=f"{feed.topic}.2,{feed.topic}.0"), store)
    await catch_up(feed.url(subject=f"{feed.topic}.0,{feed.topic}.2"), store)
    assert ids(store) == list(range(0, 40, 2))
    with pytest.raises(headrace.ConfigError, match="another subject filter"):
        await catch_up(feed.url(), store)
    with pytest.raises(headrace.ConfigError, match=r"'typo\.0' matches nothing"):
        await catch_up(feed.url(subject="typo.0"), store)


async def test_passes_deleted_messages_up_to_the_end(nats, store):
    feed = Feed(nats)
    feed.send(10)
    for sequence in (4, 9, 10):
        nats.api(f"STREAM.MSG.DELETE.{feed.topic}", seq=sequence)
    await catch_up(feed.url(), store)
    assert ids(store) == [0, 1, 2, 4, 5, 6, 7]


@pytest.mark.parametrize("retention", ["limits", "workqueue"])
async def test_latest_is_resolved_once(nats, store, retention):
    feed = Feed(nats, retention=retention)
    feed.send(40)
    assert (await catch_up(feed.url(start="latest", delete_skipped=True), store)).records == 0
    feed.send(8)
    await catch_up(feed.url(start="latest"), store)
    assert ids(store) == list(range(40, 48))


@pytest.mark.parametrize(("sequence", "later_ms", "first"), [(1, 0, 0), (11, 0, 10), (15, 1, 15)])
async def test_starts_at_a_time(nats, store, sequence, later_ms, first):
    feed = Feed(nats)
    feed.send(10)
    nats.api(f"STREAM.MSG.DELETE.{feed.topic}", seq=8)
    feed.send(5)
    stored_at = nats.api(f"STREAM.MSG.GET.{feed.topic}", seq=sequence)["message"]["time"]
    moment = datetime.fromisoformat(stored_at) + timedelta(milliseconds=later_ms)
    await catch_up(feed.url(start=moment.isoformat()), store)
    assert ids(store) == [number for number in range(first, 15) if number != 7]


@pytest.mark.parametrize("retention", RETENTIONS)
async def test_takes_over_from_a_durable(nats, store, retention):
    feed = Feed(nats, retention=retention)
    url = feed.url(durable="old", start="committed")
    with pytest.raises(headrace.ConfigError, match="does not exist"):
        await catch_up(url, store)
    add_durable(nats, feed.topic, "old", max_batch=5, max_bytes=2000, max_expires=100_000_000)
    feed.send(30)
    await receive(nats, feed.topic, "old", 10, acknowledge=True)
    await catch_up(url, store)
    assert ids(store) == list(range(10, 30))


UNSAFE = {
    "ack_policy": {"ack_policy": "all"},
    "max_deliver": {"max_deliver": 3},
    "backoff": {"backoff": [10**9], "max_deliver": 5},
    "headers_only": {"headers_only": True},
    "deliver_subject": {"deliver_subject": "pushed"},
    "filter_subject": {"filter_subject": "*.1"},
    "deliver_policy": {"deliver_policy": "last_per_subject", "filter_subject": "*.1"},
    "inactive_threshold": {"inactive_threshold": 3600 * 10**9},
}


@pytest.mark.parametrize(("setting", "config"), UNSAFE.items(), ids=list(UNSAFE))
async def test_an_unsafe_durable_is_refused_by_the_name_of_its_setting(nats, store, setting, config):
    feed = Feed(nats, retention="interest")
    before = add_durable(nats, feed.topic, "theirs", **config)["config"]
    with pytest.raises(headrace.ConfigError, match=f"cannot keep the guarantee.*{setting}"):
        await catch_up(feed.url(durable="theirs"), store)
    assert nats.api(f"CONSUMER.INFO.{feed.topic}.theirs")["config"] == before


async def test_a_durable_made_unsafe_under_it_stops_the_ingest(nats, store):
    feed = Feed(nats)
    feed.send(1)
    async with headrace.Service([headrace.Ingest(feed.url(), store.sink())]) as service:
        await soon(store.count)
        config = durable_of(feed, store)["config"] | {"max_deliver": 1}
        add_durable(nats, feed.topic, feed.subscription(store), **config)
        with pytest.raises(headrace.ConfigError, match="max_deliver is 1"):
            await service.wait()


async def test_a_durable_serves_one_checkpoint_and_a_work_queue_one_durable(nats, store):
    feed = Feed(nats, retention="workqueue")
    await catch_up(feed.url(durable="named"), store)
    with pytest.raises(headrace.ConfigError, match="belongs to another checkpoint"):
        await catch_up(feed.url(durable="named"), store, name="other")
    with pytest.raises(headrace.ConfigError, match="has another consumer"):
        await catch_up(feed.url(), store, name="other")


async def test_max_ack_pending_grows_with_the_pipelines_and_never_shrinks(nats, store):
    feed, sizes = Feed(nats), []
    for pipelines in (1, 4, 2):
        await catch_up(feed.url(), store, pipelines=(1, pipelines), batch_size="1MiB")
        sizes.append(durable_of(feed, store)["config"]["max_ack_pending"])
    assert sizes[0] >= 2 * (1 << 20) / headrace.RECORD_OVERHEAD_BYTES
    assert sizes[1:] == [4 * sizes[0]] * 2


async def test_keeps_within_the_stream_s_limit_on_max_ack_pending(nats, store):
    feed = Feed(nats)
    config = nats.api(f"STREAM.INFO.{feed.topic}")["config"]
    nats.api(f"STREAM.UPDATE.{feed.topic}", **config | {"consumer_limits": {"max_ack_pending": 50}})
    feed.send(200)
    await catch_up(feed.url(), store)
    feed.audit(store).check()
    assert durable_of(feed, store)["config"]["max_ack_pending"] == 50


@pytest.mark.parametrize("retention", RETENTIONS)
@pytest.mark.parametrize("query", [{}, {"durable": "named"}], ids=["default name", "explicit name"])
async def test_a_reset_replaces_the_durable_and_keeps_unread_messages(nats, store, retention, query):
    feed = Feed(nats, retention=retention)
    url = feed.url(**query)
    await catch_up(url, store)
    feed.send(10)
    await catch_up(url, store)
    feed.send(10)
    await reset(url, store, "earliest")
    names = nats.api(f"CONSUMER.NAMES.{feed.topic}")["consumers"]
    assert names == [query.get("durable") or feed.subscription(store)]
    await catch_up(url, store)
    assert ids(store) == sorted([*range(20), *range(10 if retention == "limits" else 0)])


async def test_a_reset_beside_a_live_runner_reads_again_under_a_new_durable(nats, store):
    feed = Feed(nats)
    feed.send(100)
    async with headrace.Service([headrace.Ingest(feed.url(), store.sink(), pipelines=2)]):
        await soon(lambda: store.count() == 100)
        await reset(feed.url(), store, "earliest")
        await soon(lambda: store.count() >= 200)
    assert ids(store) == sorted(2 * list(range(100)))
    assert nats.api(f"CONSUMER.NAMES.{feed.topic}")["consumers"] == [feed.subscription(store)]


async def test_a_handler_gets_subjects_times_and_headers_even_one_named_status(nats, store):
    stream, seen = nats.create_topic(), []
    async with await connect(f"nats://{nats.address}") as client:
        await client.jetstream().publish(f"{stream}.é", b"MSG a 1 2\r\n", headers={"Status": "404"})
        await client.jetstream().publish(f"{stream}.b", b"x")
    options = {"name": "n", "metastore": store.url, "format": "bytes", "until_caught_up": True}
    await headrace.consume(nats.url(stream), lambda batch, tx: seen.extend(batch), **options)
    assert [(r.position, r.key.decode(), r.value, list(r.headers)) for r in seen] == [
        ((1,), f"{stream}.é", b"MSG a 1 2\r\n", [("Status", b"404")]),
        ((2,), f"{stream}.b", b"x", []),
    ]
    stored_at = datetime.fromisoformat(nats.api(f"STREAM.MSG.GET.{stream}", seq=1)["message"]["time"])
    assert timedelta(0) <= stored_at - seen[0].timestamp < timedelta(milliseconds=1)


async def test_records_larger_than_a_read_come_one_at_a_time(nats):
    stream = nats.create_topic()
    nats.produce(stream, sent := [bytes([n]) * 1_000_000 for n in range(5)])
    async with Rig.on(nats.url(stream)) as rig, rig.pipeline() as pipeline:
        for count in range(1, 6):
            await pipeline.settle(await pipeline.take(1, max_bytes=64 << 10))
            assert rig.published == sent[:count]


async def test_an_address_that_refuses_or_never_answers_is_unavailable():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"nats://127.0.0.1:{silent.getsockname()[1]}/S"
        for prepare in (lambda: None, silent.listen):
            prepare()
            with pytest.raises(headrace.Unavailable, match="cannot reach NATS at"):
                async with Rig.on(url):
                    pass


async def test_a_server_that_freezes_under_a_reader_is_unavailable(nats):
    async with Rig.on(nats.url(nats.create_topic())) as rig, rig.pipeline() as pipeline:
        nats.pause()
        try:
            with pytest.raises(headrace.Unavailable, match="no answer"):
                await pipeline.take(1)
        finally:
            nats.resume()


@pytest.mark.parametrize("query", [{"domain": "hub"}, {"api_prefix": "$JS.hub.API"}], ids=str)
async def test_a_jetstream_domain(store, query):
    class InDomain(Nats):
        def _launch(self):
            launch = super()._launch()
            files = {"nats.conf": "jetstream { domain: hub }"}
            return replace(launch, files=files, command=[*launch.command, "--config", "nats.conf"])

    with InDomain() as nats:
        (feed := Feed(nats)).send(10)
        source = open_source(feed.url(domain="elsewhere"))
        with pytest.raises(headrace.Unavailable, match="domain"):
            await source.describe()
        await source.close()
        await catch_up(feed.url(**query), store)
        feed.audit(store).check()
        assert feed.backlog(store) == 0


async def test_a_subject_or_header_that_is_not_text_stops_nothing(nats, store):
    stream, seen = nats.create_topic(), []
    head = b"NATS/1.0\r\n\xff: \xfd\r\n\r\n"
    with socket.create_connection((nats.host, nats.port)) as raw:  # The client sends only text.
        raw.sendall(b'CONNECT {"verbose":false,"headers":true}\r\n')
        for token in (b"a", b"\xfe", b"b"):
            raw.sendall(
                b"HPUB %b.%b %d %d\r\n%bx\r\n" % (stream.encode(), token, len(head), len(head) + 1, head)
            )
        await soon(lambda: nats.api(f"STREAM.INFO.{stream}")["state"]["messages"] == 3)
    options = {"name": "n", "metastore": store.url, "format": "bytes"}
    await catch_up(nats.url(stream), lambda batch, tx: seen.extend(batch), **options)
    assert [(each.key[-1:], each.value, *each.headers) for each in seen] == [
        (token, b"x", ("\ufffd", b"\xfd")) for token in (b"a", b"\xfe", b"b")
    ]
