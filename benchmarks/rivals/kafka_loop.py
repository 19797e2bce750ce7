"""Kafka to PostgreSQL or Parquet by hand, on confluent-kafka."""

import sys

from confluent_kafka import Consumer, KafkaException

from benchmarks.rivals.sinks import open_sink
from benchmarks.rivals.task import Task


def main(task: Task) -> None:
    sink = open_sink(task)
    consumer = Consumer(
        {
            "bootstrap.servers": task.address,
            "group.id": task.name,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            **task.librdkafka(),
        }
    )
    consumer.subscribe([task.topic])
    left = task.records or sys.maxsize
    while left > 0:
        if not (messages := consumer.consume(min(task.batch, left), timeout=1)):
            continue
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
        sink.store([message.value() for message in messages])
        left -= len(messages)
        # Given no offsets, a background commit may take those of the next batch, which a kill then loses.
        stored = [at for at in consumer.position(consumer.assignment()) if at.offset >= 0]
        consumer.commit(offsets=stored, asynchronous=True)
    sink.close()
    consumer.close()


if __name__ == "__main__":
    main(Task.given())
