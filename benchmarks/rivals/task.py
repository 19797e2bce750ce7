"""What a rival is told, and the settings that the rivals share."""

import json
import sys
from typing import Any, NamedTuple


class Task(NamedTuple):
    broker: str
    address: str
    topic: str
    # A database's URL, or a folder for Parquet. If it is empty, nothing is stored.
    place: str
    # Of the table or the folder inside `place`, and of the group, subscription or durable.
    name: str
    # PostgreSQL's type for each field.
    columns: dict[str, str]
    # Being told the count spares a rival from finding the topic's end. 0 means that it goes on for ever.
    records: int
    batch: int
    # Its URL, if the payloads are Avro.
    registry: str | None = None

    @classmethod
    def given(cls) -> "Task":
        return cls(**json.loads(sys.argv[1]))

    @property
    def to_table(self) -> bool:
        return "://" in self.place

    def librdkafka(self) -> dict[str, Any]:
        return {
            # By default, fetching pauses for a whole second whenever the local queue is full.
            "fetch.queue.backoff.ms": 10,
            # Closing waits for the fetch in flight.
            "fetch.wait.max.ms": 100,
            # After a kill, the group need not wait 45 s for the dead member.
            "group.instance.id": self.name,
        }
