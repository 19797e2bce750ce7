"""A web service that bills the orders of a topic, announces each bill on another, and serves them.

SOURCE=kafka://localhost:9092/orders BILLED=kafka://localhost:9092/billed \
    DATABASE=postgresql+asyncpg://me@localhost/shop uvicorn --factory examples.fastapi_service.app:create_app
"""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, Response
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import headrace


class Order(BaseModel):
    id: int
    cents: int


class Base(DeclarativeBase):
    pass


class Bill(Base):
    __tablename__ = "bills"

    number: Mapped[int] = mapped_column(primary_key=True)
    # It needs no unique key: a bill commits together with the checkpoint.
    order_id: Mapped[int]
    cents: Mapped[int]


async def bill(batch: headrace.Batch[Order], session: AsyncSession) -> None:
    for record in batch:
        order = record.value
        if order.cents < 0:
            batch.reject(record, "a negative amount")
        else:
            session.add(Bill(order_id=order.id, cents=order.cents))
            batch.emit(order, key=str(order.id))


def create_app(source: str | None = None, billed: str | None = None, database: str | None = None) -> FastAPI:
    engine = create_async_engine(database or os.environ["DATABASE"])
    billing = headrace.Ingest(
        source or os.environ["SOURCE"],
        bill,
        name="billing",
        metastore=engine,
        model=Order,
        on_error="dead_letter",
        emit=billed or os.environ["BILLED"],
    )
    service = headrace.Service([billing])

    @asynccontextmanager
    async def lifespan(app):
        try:
            async with engine.begin() as connection:
                await connection.run_sync(Base.metadata.create_all)
            async with service:  # Leaving it drains.
                yield
        finally:
            await engine.dispose()

    app = FastAPI(lifespan=lifespan)

    @app.get("/bills")
    async def bills():
        async with AsyncSession(engine) as session:
            return [
                {"id": each.order_id, "cents": each.cents} for each in await session.scalars(select(Bill))
            ]

    @app.get("/dead-letters")
    async def dead_letters(after: int = 0):
        return [
            {"id": each.id, "cause": each.cause} for each in await headrace.dead_letters(billing, after=after)
        ]

    @app.get("/metrics")
    async def metrics():
        return Response(service.metrics(), media_type="text/plain; version=0.0.4")

    @app.get("/ready")
    async def ready(response: Response):
        health = service.health()
        response.status_code = 200 if health.is_ready else 503
        return health.ingests

    return app
