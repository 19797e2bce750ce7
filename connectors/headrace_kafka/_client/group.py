"""What aiokafka does for its own group, and offers to nobody else."""

from aiokafka import AIOKafkaConsumer


def request_rebalance(consumer: AIOKafkaConsumer) -> None:
    """A member that joins again with other metadata makes the whole group rebalance."""
    consumer._coordinator.request_rejoin()
