"""Headrace moves records from Kafka, Pulsar and NATS JetStream into your storage exactly once."""

from headrace.contracts import (
    RECORD_OVERHEAD_BYTES,
    Chunk,
    Context,
    Description,
    DrainFailed,
    Envelope,
    Extent,
    Option,
    Reader,
    Record,
    RecordsLost,
    Reject,
    Source,
    SourceChanged,
    Subscription,
    TopicReplaced,
    Url,
    UserCodeError,
)
from headrace.control import Service, Status, consume, run
from headrace.pipeline import Ingest
from headrace.sinks.handler_transaction import Transaction
from headrace_checkpoint import Checkpoint, ConfigError, HeadraceError, Position, Unavailable

__all__ = [
    "RECORD_OVERHEAD_BYTES",
    "Checkpoint",
    "Chunk",
    "ConfigError",
    "Context",
    "Description",
    "DrainFailed",
    "Envelope",
    "Extent",
    "HeadraceError",
    "Ingest",
    "Option",
    "Position",
    "Reader",
    "Record",
    "RecordsLost",
    "Reject",
    "Service",
    "Source",
    "SourceChanged",
    "Status",
    "Subscription",
    "TopicReplaced",
    "Transaction",
    "Unavailable",
    "Url",
    "UserCodeError",
    "consume",
    "run",
]
