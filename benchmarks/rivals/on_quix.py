"""Quix Streams, from Kafka, with its own sinks. Only an SDK token would make it contact Quix."""

import os
from typing import Any
from urllib.parse import urlsplit

from quixstreams import Application  # type: ignore[import-not-found]

from benchmarks.rivals.task import Task


def to_table(task: Task) -> Any:
    from quixstreams.sinks.community.postgresql import PostgreSQLSink  # type: ignore[import-not-found]

    url = urlsplit(task.place)
    login = (url.hostname, url.port, url.path[1:], url.username, url.password)
    return PostgreSQLSink(*login, table_name=task.name, schema_auto_update=False, include_metadata=False)


def to_files(task: Task) -> Any:
    from quixstreams.sinks.community.file.formats import ParquetFormat  # type: ignore[import-not-found]
    from quixstreams.sinks.community.file.local import LocalFileSink  # type: ignore[import-not-found]

    os.chdir(task.place)  # It allows few characters in a path.
    return LocalFileSink(directory=task.name, format=ParquetFormat(compression="zstd"))


def main(task: Task) -> None:
    application = Application(
        task.address,
        consumer_group=task.name,
        auto_offset_reset="earliest",
        commit_every=task.batch,
        consumer_extra_config=task.librdkafka(),
        auto_create_topics=False,
        loglevel="WARNING",
    )
    sink = to_table(task) if task.to_table else to_files(task)
    application.dataframe(application.topic(task.topic, value_deserializer="json")).sink(sink)
    application.run()


if __name__ == "__main__":
    main(Task.given())
