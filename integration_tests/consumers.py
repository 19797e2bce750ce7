"""One handler on each database layer, for `headrace run`. Each stores a record and emits its id."""

import os
import signal
from pathlib import Path

from sqlalchemy import BigInteger
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from headrace.ingest.plugins import emitter_class


class Base(DeclarativeBase):
    pass


class Event(Base):
    __tablename__ = "events"

    arrival: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[int]
    part: Mapped[int]
    big: Mapped[int | None] = mapped_column(BigInteger)
    ratio: Mapped[float | None]
    note: Mapped[str | None]


def strike(moment):
    """Send this process the signal that a test has asked for at this moment, once."""
    try:
        Path(moment).rename(taken := Path(f"{moment}-{os.getpid()}"))
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.Signals[taken.read_text()])


def sync_session(batch, session):
    session.add_all(Event(**record.value) for record in batch)
    session.flush()
    strike("in-transaction")


async def async_session(batch, session):
    session.add_all(Event(**record.value) for record in batch)
    await session.flush()
    strike("in-transaction")


def django_orm(batch, connection):
    from integration_tests.django_project.models import Event

    Event.objects.bulk_create(Event(**record.value) for record in batch)
    strike("in-transaction")


def forward(batch, connection):
    for record in batch:
        batch.emit(record.value, key=str(record.value["part"]), headers={"from": "a test"})


def _strike_around_sends(emitter):
    send = emitter.send

    async def striking(self, records):
        strike("before-send")
        await send(self, records)
        strike("after-send")

    emitter.send = striking


if scheme := os.environ.get("STRIKE_EMITTER"):
    _strike_around_sends(emitter_class(scheme))
