"""Pulsar to PostgreSQL or Parquet by hand, on pulsar-client."""

import sys

import pulsar

from benchmarks.rivals.sinks import BATCH, open_sink


def main(address: str, topic: str, place: str, name: str, count: str) -> None:
    sink = open_sink(place, name)
    client = pulsar.Client(f"pulsar://{address}", logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    consumer = client.subscribe(
        topic,
        name,
        consumer_type=pulsar.ConsumerType.Failover,
        initial_position=pulsar.InitialPosition.Earliest,
        # A batch can be no larger than the queue.
        receiver_queue_size=2 * BATCH,
        max_total_receiver_queue_size_across_partitions=8 * BATCH,
        batch_receive_policy=pulsar.ConsumerBatchReceivePolicy(BATCH, 64 << 20, 100),
    )
    left = int(count)
    while left > 0:
        if not (messages := consumer.batch_receive()):
            continue
        sink.store([message.data() for message in messages])
        # A cumulative acknowledgement covers one partition.
        for last in {message.topic_name(): message for message in messages}.values():
            consumer.acknowledge_cumulative(last)
        left -= len(messages)
    sink.close()
    client.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
