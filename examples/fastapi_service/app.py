"""A web service that keeps a table of orders from a topic, and serves it.

SOURCE=kafka://localhost:9092/orders DATABASE=postgresql://me@localhost/shop \
    uvicorn --factory examples.fastapi_service.app:create_app
"""

import os
from contextlib import asynccontextmanager

import psycopg
from fastapi import FastAPI, HTTPException
from psycopg.rows import dict_row

import headrace


async def store(batch, tx):
    # No key and no ON CONFLICT: these rows commit together with the checkpoint.
    rows = [(record.value["id"], record.value["cents"]) for record in batch]
    await tx.executemany("INSERT INTO orders VALUES (%s, %s)", rows)


def create_app(source: str | None = None, database: str | None = None) -> FastAPI:
    source, database = source or os.environ["SOURCE"], database or os.environ["DATABASE"]
    service = headrace.Service([headrace.Ingest(source, store, name="orders", metastore=database)])

    @asynccontextmanager
    async def lifespan(app):
        async with await psycopg.AsyncConnection.connect(database) as connection:
            await connection.execute("CREATE TABLE IF NOT EXISTS orders (id bigint, cents bigint)")
        async with service:  # Leaving it drains.
            yield

    app = FastAPI(lifespan=lifespan)

    @app.get("/orders")
    def orders():
        with psycopg.connect(database, row_factory=dict_row) as connection:
            return connection.execute("SELECT id, cents FROM orders").fetchall()

    @app.get("/health")
    async def health():
        status = service.status()["orders"]
        if status.error:
            raise HTTPException(503, "the ingest has failed; the log says why")
        return {"state": status.state, "lag": status.lag}

    return app
