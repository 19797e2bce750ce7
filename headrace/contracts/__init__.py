"""The types that the core, the connectors and users' code share."""

from headrace_checkpoint.dead_letters import WriterSchema

from .errors import (
    DestinationChanged,
    DrainFailed,
    LogRewound,
    RecordsLost,
    Reject,
    SourceChanged,
    TopicReplaced,
    UserCodeError,
)
from .options import Option
from .records import RECORD_OVERHEAD_BYTES, Chunk, Envelope, Record
from .source import Baseline, Context, Description, Extent, Reader, Source, Subscription
from .tls import Tls, is_loopback
from .urls import Url

__all__ = [
    "RECORD_OVERHEAD_BYTES",
    "Baseline",
    "Chunk",
    "Context",
    "Description",
    "DestinationChanged",
    "DrainFailed",
    "Envelope",
    "Extent",
    "LogRewound",
    "Option",
    "Reader",
    "Record",
    "RecordsLost",
    "Reject",
    "Source",
    "SourceChanged",
    "Subscription",
    "Tls",
    "TopicReplaced",
    "Url",
    "UserCodeError",
    "WriterSchema",
    "is_loopback",
]
