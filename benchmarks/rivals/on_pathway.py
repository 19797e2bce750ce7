"""Pathway, from Kafka or NATS JetStream. With no licence key, its telemetry is off."""

from typing import Any
from urllib.parse import urlsplit

import pathway as pw  # type: ignore[import-not-found]

from benchmarks.rivals.task import Task

_TYPES = {"bigint": int | None, "text": str | None, "jsonb": pw.Json}


def read(task: Task) -> Any:
    options = {
        "schema": pw.schema_from_types(**{name: _TYPES[kind] for name, kind in task.columns.items()}),
        "format": "json",
        "name": "source",
        # As its manual advises for a backlog, which would otherwise be read into memory whole.
        "max_backlog_size": 3 * task.batch,
        "autocommit_duration_ms": 100,
    }
    if task.broker == "nats":
        stream = {"jetstream_stream_name": task.topic, "durable_consumer_name": task.name}
        return pw.io.nats.read(f"nats://{task.address}", f"{task.topic}.>", **stream, **options)
    settings = {
        "bootstrap.servers": task.address,
        "group.id": task.name,
        "auto.offset.reset": "earliest",
        # Its persistence keeps the offsets. The group's would run ahead of what it has written.
        "enable.auto.commit": "false",
        **task.librdkafka(),
    }
    return pw.io.kafka.read({key: str(value) for key, value in settings.items()}, task.topic, **options)


def main(task: Task) -> None:
    url = urlsplit(task.place)
    login = {"user": url.username, "password": url.password}
    database = {"host": url.hostname, "port": url.port, "dbname": url.path[1:], **login}
    pw.io.postgres.write(read(task), database, task.name)
    # Without persistence a kill loses what was read and not yet written. Offsets are all that it needs.
    persistence = pw.persistence.Config(
        pw.persistence.Backend.filesystem("persistence"),
        snapshot_access=pw.engine.SnapshotAccess.OFFSETS_ONLY,
    )
    pw.run(
        default_logging=False,
        monitoring_level=pw.MonitoringLevel.NONE,
        persistence_config=persistence,
    )


if __name__ == "__main__":
    main(Task.given())
