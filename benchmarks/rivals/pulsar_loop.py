"""Pulsar to PostgreSQL or Parquet by hand, on pulsar-client."""

import sys

import pulsar

from benchmarks.rivals.sinks import open_sink
from benchmarks.rivals.task import Task


def main(task: Task) -> None:
    sink = open_sink(task)
    client = pulsar.Client(f"pulsar://{task.address}", logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    consumer = client.subscribe(
        task.topic,
        task.name,
        consumer_type=pulsar.ConsumerType.Failover,
        initial_position=pulsar.InitialPosition.Earliest,
        # A batch can be no larger than the queue.
        receiver_queue_size=2 * task.batch,
        max_total_receiver_queue_size_across_partitions=8 * task.batch,
        batch_receive_policy=pulsar.ConsumerBatchReceivePolicy(task.batch, 64 << 20, 100),
    )
    left = task.records or sys.maxsize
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
    main(Task.given())
