"""One SQLAlchemy handler, under Headrace or under FastStream's at-least-once batch subscriber.

It prints the seconds from the handler's first call until the last row has been committed.
"""

import asyncio
import sys
import time
from collections.abc import Iterable
from typing import Any

import uvloop  # type: ignore[import-not-found]
from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

BATCH_RECORDS = 5000


class Order(BaseModel):
    id: int
    customer: str
    cents: int


class Base(DeclarativeBase):
    pass


class Bill(Base):
    __tablename__ = "bills"

    number: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int]
    customer: Mapped[str]
    cents: Mapped[int]


_calls: list[float] = []


def bill(orders: Iterable[Order], session: AsyncSession) -> None:
    _calls.append(time.perf_counter())
    for order in orders:
        if not order.customer:
            raise ValueError("an order without a customer")
        session.add(Bill(order_id=order.id, customer=order.customer, cents=order.cents))


async def on_headrace(address: str, topic: str, engine: AsyncEngine) -> None:
    import headrace

    async def handler(batch: headrace.Batch[Order], session: AsyncSession) -> None:
        bill((record.value for record in batch), session)

    source = f"kafka://{address}/{topic}"
    await headrace.consume(
        source, handler, name="billing", metastore=engine, model=Order, on_error="dead_letter"
    )


async def on_faststream(address: str, topic: str, engine: AsyncEngine) -> None:
    from faststream import AckPolicy  # type: ignore[import-not-found]
    from faststream.confluent import KafkaBroker  # type: ignore[import-not-found]

    async def undecoded(batch: Any) -> Any:
        return batch.body

    async def handler(payloads: list[bytes]) -> None:
        async with AsyncSession(engine, expire_on_commit=False) as session, session.begin():
            bill(map(Order.model_validate_json, payloads), session)

    broker = KafkaBroker(address, allow_auto_create_topics=False, apply_types=False, logger=None)
    subscriber = broker.subscriber(
        topic,
        group_id=f"billing-{time.time_ns()}",
        auto_offset_reset="earliest",
        batch=True,
        max_records=BATCH_RECORDS,
        ack_policy=AckPolicy.ACK,
        decoder=undecoded,
        no_reply=True,
    )
    subscriber(handler)
    await broker.start()
    try:
        await asyncio.Future()
    finally:
        await broker.stop()


async def main(contender: str, address: str, topic: str, database: str, rows: str) -> None:
    engine = create_async_engine(database.replace("postgresql", "postgresql+asyncpg", 1))
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    consume = {"headrace": on_headrace, "faststream": on_faststream}[contender]
    consuming = asyncio.create_task(consume(address, topic, engine))
    # The numbers of rows that were rolled back are not used again, so the highest only says when to count.
    query = text("SELECT CASE WHEN max(number) >= :rows THEN (SELECT count(*) FROM bills) END FROM bills")
    while not (await asyncio.wait([consuming], timeout=0.1))[0]:
        async with engine.connect() as connection:
            if (await connection.scalar(query, {"rows": int(rows)}) or 0) >= int(rows):
                print(time.perf_counter() - _calls[0])
                break
    else:
        consuming.result()
    consuming.cancel()
    await asyncio.gather(consuming, return_exceptions=True)
    await engine.dispose()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
