"""Kafka's offsets name the next record to read; the checkpoint's positions, the last one covered."""

from aiokafka import TopicPartition

from headrace import Checkpoint, Position


def name_of(partition: TopicPartition) -> str:
    return f"{partition.topic}-{partition.partition}"


def position_before(offset: int) -> Position:
    return (offset - 1,) if offset > 0 else ()


def next_offset(checkpoint: Checkpoint, partition: TopicPartition) -> int:
    position = checkpoint.position(name_of(partition))
    return position[0] + 1 if position else 0
