"""Headrace moves records from Kafka, Pulsar and NATS JetStream into your storage exactly once."""

from importlib import import_module
from typing import TYPE_CHECKING

from headrace.contracts import (
    RECORD_OVERHEAD_BYTES,
    Baseline,
    Chunk,
    Context,
    Description,
    DestinationChanged,
    DrainFailed,
    Envelope,
    Extent,
    LogRewound,
    Option,
    Reader,
    Record,
    RecordsLost,
    Reject,
    Source,
    SourceChanged,
    Subscription,
    Tls,
    TopicReplaced,
    Url,
    UserCodeError,
    WriterSchema,
    is_loopback,
)
from headrace_checkpoint import Checkpoint, ConfigError, HeadraceError, Mark, Position, Unavailable

if TYPE_CHECKING:
    from headrace.control import Replayed, Service, Status, consume, replay, run
    from headrace.pipeline import Ingest
    from headrace.sinks.handler_transaction import Transaction
else:
    # On first use, so that `headrace --help` does not wait for them.
    _LATER = {
        **dict.fromkeys(("Replayed", "Service", "Status", "consume", "replay", "run"), "headrace.control"),
        "Ingest": "headrace.pipeline",
        "Transaction": "headrace.sinks.handler_transaction",
    }

    def __getattr__(name):
        if name not in _LATER:
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        return getattr(import_module(_LATER[name]), name)

    def __dir__():
        return sorted({*globals(), *_LATER})


__all__ = [
    "RECORD_OVERHEAD_BYTES",
    "Baseline",
    "Checkpoint",
    "Chunk",
    "ConfigError",
    "Context",
    "Description",
    "DestinationChanged",
    "DrainFailed",
    "Envelope",
    "Extent",
    "HeadraceError",
    "Ingest",
    "LogRewound",
    "Mark",
    "Option",
    "Position",
    "Reader",
    "Record",
    "RecordsLost",
    "Reject",
    "Replayed",
    "Service",
    "Source",
    "SourceChanged",
    "Status",
    "Subscription",
    "Tls",
    "TopicReplaced",
    "Transaction",
    "Unavailable",
    "Url",
    "UserCodeError",
    "WriterSchema",
    "consume",
    "is_loopback",
    "replay",
    "run",
]
