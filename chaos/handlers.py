"""The handlers that some routes have in place of a sink. The runners import this."""

import sqlite3
from typing import Any

from sqlalchemy import BigInteger
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import headrace

_COLUMNS = ("id", "part", "big", "ratio", "note")


class Base(DeclarativeBase):
    pass


class Event(Base):
    __tablename__ = "events"
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)  # The table itself allows repeats.
    part: Mapped[int] = mapped_column(BigInteger)
    big: Mapped[int] = mapped_column(BigInteger)
    ratio: Mapped[float]
    note: Mapped[str | None]


async def add_to_session(batch: headrace.Batch[Any], session: AsyncSession) -> None:
    session.add_all(Event(**record.value) for record in batch)


def insert_and_emit(batch: headrace.Batch[Any], connection: Any) -> None:
    marks = ", ".join(["?" if isinstance(connection, sqlite3.Connection) else "%s"] * len(_COLUMNS))
    rows = [[record.value[name] for name in _COLUMNS] for record in batch]
    connection.cursor().executemany(f"INSERT INTO events ({', '.join(_COLUMNS)}) VALUES ({marks})", rows)
    for record in batch:
        batch.emit(record.value, key=str(record.value["part"]))
