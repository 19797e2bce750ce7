import asyncio

from fastapi.testclient import TestClient
from sqlalchemy import select
from sqlalchemy.ext.asyncio import create_async_engine

import headrace
from examples.fastapi_service.app import Base, Bill, Order, bill, create_app
from headrace.testing import audit, run_handler


async def test_the_handler_alone(tmp_path):
    engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)

    good, negative = {"id": 1, "cents": 250}, {"id": 2, "cents": -1}
    handled = await run_handler(bill, [good, negative], metastore=engine, model=Order)

    assert handled.rejected == [(negative, "a negative amount")]
    assert handled.emitted_values == [good]
    async with engine.connect() as connection:
        assert list(await connection.scalars(select(Bill.cents))) == [250]
    await engine.dispose()


def test_each_order_is_billed_and_announced_once_though_the_broker_dies(
    headrace_kafka_topic, headrace_postgres_url
):
    topic, kafka = headrace_kafka_topic, headrace_kafka_topic.broker
    billed = kafka.url(kafka.create_topic())
    database = headrace_postgres_url.replace("postgresql", "postgresql+asyncpg", 1)
    client = TestClient(create_app(topic.url, billed, database))
    orders = [{"id": n, "cents": 5 * n} for n in range(6000)]

    def bills():
        return client.get("/bills").json()

    with client:  # Runs the lifespan.
        kafka.produce(topic.name, [b'{"id": -1}'], partition=0)
        topic.send(orders[:100])
        topic.assert_exactly_once(bills)
        assert "cents: Field required" in client.get("/dead-letters").json()[0]["cause"]
        ready = client.get("/ready")
        assert ready.is_success == ready.json()["billing"]["ready"]
        assert 'ingest="billing"' in client.get("/metrics").text
        topic.send(orders[100:5000])
        kafka.kill()  # With those on their way.
        kafka.restart()
        topic.send(orders[5000:])
        topic.assert_exactly_once(bills)

    announced = []
    asyncio.run(
        headrace.consume(
            billed,
            lambda batch, connection: announced.extend(record.value for record in batch),
            name="audit",
            metastore=headrace_postgres_url,
            until_caught_up=True,
        )
    )
    audit(orders, announced).check()
