from decimal import Decimal

import pyarrow.parquet
import pytest

import headrace
from tests.formats.stored import *  # noqa: F403
from tests.formats.stored import COUNTER
from tests.formats.writers import avro_bytes, avsc, logical, proto, record
from tests.sinks.sql.rig import Rig


@pytest.fixture
def rig(store):
    rig = Rig(store.url)
    yield rig
    rig.close()


async def test_a_handler_tells_an_all_default_message_from_a_tombstone(memory, store):
    memory.produce(topic := memory.create_topic(), [b"", None])
    seen = []
    await headrace.consume(
        memory.url(topic),
        lambda batch, tx: seen.extend(record.value for record in batch),
        name="counter",
        metastore=store.url,
        format="protobuf",
        schema_file=proto(COUNTER),
        until_caught_up=True,
    )
    assert seen == [{"n": 0}, None]


async def test_decimals_in_parquet(memory, tmp_path):
    exact, vast = (logical("decimal", "bytes", precision=digits, scale=4) for digits in (38, 64))
    schema = record(exact=exact, vast=vast)
    value = {"exact": Decimal("1234567890123456789012345678901234.5678"), "vast": Decimal("647083212.5744")}
    memory.produce(topic := memory.create_topic(), [avro_bytes(schema, value)])
    options = {"format": "avro", "schema_file": avsc(schema), "until_caught_up": True}
    ingest = headrace.Ingest(memory.url(topic), f"parquet:///{tmp_path}/out", **options)
    async with headrace.Service([ingest]) as service:
        await service.wait()
    assert pyarrow.parquet.read_table(tmp_path / "out").to_pylist() == [value | {"vast": "647083212.5744"}]


async def test_a_run_of_dead_letters_points_at_the_schema(memory, store):
    memory.produce(topic := memory.create_topic(), [b"\x10\1"] * 3)
    options = {"format": "protobuf", "schema_file": proto(COUNTER), "max_rejects": 3}
    with pytest.raises(headrace.HeadraceError, match="a schema that is not the writer's"):
        async with headrace.Service([headrace.Ingest(memory.url(topic), store.sink(), **options)]) as service:
            await service.wait()
