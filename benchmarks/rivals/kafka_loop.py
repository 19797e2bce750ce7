"""Kafka to PostgreSQL or Parquet by hand, on confluent-kafka."""

import sys

from confluent_kafka import Consumer, KafkaException

from benchmarks.rivals.sinks import BATCH, open_sink


def main(address: str, topic: str, place: str, name: str, count: str) -> None:
    sink = open_sink(place, name)
    consumer = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": name,
            "auto.offset.reset": "earliest",
            # The background commit then covers only what is in the sink.
            "enable.auto.offset.store": False,
            # By default, fetching pauses for a whole second whenever the local queue is full.
            "fetch.queue.backoff.ms": 10,
            # Closing waits for the fetch in flight.
            "fetch.wait.max.ms": 100,
        }
    )
    consumer.subscribe([topic])
    left = int(count)
    while left > 0:
        if not (messages := consumer.consume(min(BATCH, left), timeout=1)):
            continue
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
        sink.store([message.value() for message in messages])
        left -= len(messages)
        consumer.store_offsets(
            offsets=[at for at in consumer.position(consumer.assignment()) if at.offset >= 0]
        )
    sink.close()
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
