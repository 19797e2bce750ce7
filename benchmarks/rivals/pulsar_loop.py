"""Pulsar to PostgreSQL by hand, on pulsar-client."""

import sys

import pulsar

from benchmarks.rivals.table import BATCH, Table


def main(address: str, topic: str, database: str, name: str, count: str) -> None:
    table = Table(database, name)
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
        table.store([message.data() for message in messages])
        # A cumulative acknowledgement covers one partition.
        for last in {message.topic_name(): message for message in messages}.values():
            consumer.acknowledge_cumulative(last)
        left -= len(messages)
    client.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
