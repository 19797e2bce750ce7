from datetime import UTC, datetime, timedelta

import pytest

from headrace import ConfigError, Ingest, Option, Url
from headrace.contracts.options import moment
from headrace.ingest import plan_of

KAFKA, SQLITE = "kafka://localhost:9092/orders", "sqlite:///shop.db"


@pytest.mark.parametrize(
    ("parse", "written", "value"),
    [
        *[(Option.size, text, 5 << 20) for text in ("5MiB", " 5 mib ", "5Mi", "5120KiB", 5 << 20)],
        *[(Option.size, text, 5_000_000) for text in ("5 MB", "5M", "0.005GB", "5000000")],
        *[(Option.duration, text, 90) for text in ("90", "90s", "1.5m", "1m30s", "1 min 30 sec", 90.0)],
        (Option.duration, "250ms", 0.25),
        (Option.duration, timedelta(hours=1), 3600),
        *[
            (moment, text, datetime(2026, 1, 31, 9, tzinfo=UTC))
            for text in ("2026-01-31T09:00Z", "2026-01-31 10:00:00+01:00", "2026-01-31T10:00:00 01:00")
        ],
    ],
)
def test_values_as_people_write_them(parse, written, value):
    assert parse(written) == value


@pytest.mark.parametrize(
    ("parse", "written"),
    [
        *[(Option.size, text) for text in ("", "0", "-1", "5 parsecs", "1,5MB", "1 000", True)],
        *[(Option.duration, text) for text in ("soon", "1e3", "1m30", float("nan"), float("inf"))],
        *[(Option.count, text) for text in ("0", "2.5", "²", True)],
        (moment, "2026-01-31T09:00"),
    ],
)
def test_values_that_could_be_misread_are_refused(parse, written):
    with pytest.raises(ConfigError, match=r"option x: .* is not valid; expected a"):
        Option("x", "", parse).read(written)


def test_a_url_keeps_its_secrets_when_printed():
    url = Url.parse("NATS://me:s%40cret@a,[::1]:1/orders?token=s3cret&subject=a.%3E")
    assert (url.password, url.query["subject"], url.hosts(4222)) == ("s@cret", "a.>", ["a:4222", "[::1]:1"])
    assert "cret" not in f"{url} {url!r}"


def test_names_default_from_the_topic_to_the_table_to_the_ingest():
    assert Ingest(KAFKA, SQLITE).name == "orders"
    assert Ingest(KAFKA, f"{SQLITE}?table=my%20sales").name == "my sales"
    assert Ingest(KAFKA, SQLITE, table="sales", name="n").name == "n"


def test_the_drain_timeout_is_300_s_unless_the_environment_or_the_caller_says(monkeypatch):
    def drain_timeout(**options):
        return plan_of(Ingest(KAFKA, SQLITE, **options)).settings["drain_timeout"]

    assert drain_timeout() == 300
    monkeypatch.setenv("HEADRACE_DRAIN_TIMEOUT", "25s")
    assert (drain_timeout(), drain_timeout(drain_timeout=5)) == (25, 5)


MISTAKES = {
    "no scheme": ("localhost:9092/orders", SQLITE, {}, "is a URL, such as"),
    "source scheme": ("kafak://localhost/orders", SQLITE, {}, "Did you mean 'kafka'"),
    "no topic": ("kafka://localhost:9092", SQLITE, {}, "names no topic"),
    "port": ("kafka://localhost:99999/orders", SQLITE, {}, "needs host:port"),
    "source option": (f"{KAFKA}?gruop=g", SQLITE, {}, "Did you mean 'group'"),
    "start": (f"{KAFKA}?start=yesterday", SQLITE, {}, "earliest, latest, committed or a time"),
    "committed by whom": (f"{KAFKA}?start=committed", SQLITE, {}, "name it with group="),
    "sink scheme": (KAFKA, "postgress://me:s3cret@db/shop", {}, "Did you mean 'postgres"),
    "two slashes": (KAFKA, "sqlite://shop.db", {}, "sqlite:///relative.db"),
    "sink option": (KAFKA, f"{SQLITE}?tabel=t", {}, "Did you mean 'table'"),
    "libpq option": (KAFKA, "postgresql://me:s3cret@db/shop?sslmod=require", {}, "Did you mean 'sslmode'"),
    "@ in a password": (KAFKA, "postgresql://me:p@s3cret@db/shop", {}, "%40"),
    "/ in a password": (KAFKA, "postgresql://me:s3cret/x@db/shop", {}, "%2F"),
    "? in a password": (KAFKA, "postgresql://me:s3cret?x@db/shop", {}, "%3F"),
    "@ and / in a password": (KAFKA, "postgresql://me:p@s3cret/x@db/shop", {}, "%40"),
    "@ and ? in a password": (KAFKA, "postgresql://me:p@x?s3cret@db/shop", {}, "%40"),
    "the same for a handler": (
        KAFKA,
        print,
        {"name": "n", "metastore": "postgres://me:p@s3cret/x@db/d"},
        "%40",
    ),
    "% in a password": (KAFKA, "postgresql://me:s3cret%zz@db/shop", {}, "percent-encoded"),
    "several topics": (f"{KAFKA},refunds", SQLITE, {}, r"add \?table="),
    "another metastore": (KAFKA, SQLITE, {"metastore": "sqlite:///other.db"}, "the table's own database"),
    "keyword": (KAFKA, SQLITE, {"batch_sise": 1}, "Did you mean 'batch_size'"),
    "pipelines": (KAFKA, SQLITE, {"pipelines": "8..1"}, "a rising range"),
    "transform": (KAFKA, SQLITE, {"transform": "json:nothing"}, "json has none named 'nothing'"),
    "handler's name": (KAFKA, print, {"metastore": SQLITE}, "needs name="),
    "handler's metastore": (KAFKA, print, {"name": "n"}, "needs metastore="),
}


@pytest.mark.parametrize(("source", "sink", "options", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_is_named_at_once_and_shows_no_secret(source, sink, options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        Ingest(source, sink, **options)
    assert "s3cret" not in str(caught.value)
