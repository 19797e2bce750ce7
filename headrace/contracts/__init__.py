"""The types that the core, the connectors and users' code share."""

from headrace_checkpoint.metastore.dead_letters import WriterSchema
from headrace_checkpoint.metastore.emitted import Emitted

from .batch import Batch
from .changes import Changes
from .columns import Column
from .emitter import Emitter
from .errors import (
    DestinationChanged,
    DrainFailed,
    FastPathMiss,
    LogRewound,
    RecordsLost,
    Reject,
    SourceChanged,
    TopicReplaced,
    UserCodeError,
)
from .options import Option
from .records import RECORD_OVERHEAD_BYTES, Chunk, Envelope, Record
from .retry import Retry
from .sink import Buffer, Compaction, Sink, SinkContext, Stage, StagedSink, TransactionalSink
from .source import Baseline, Context, Description, Extent, Reader, Source, Subscription
from .tls import Tls, is_loopback
from .topics import TopicSelection
from .urls import Url

__all__ = [
    "RECORD_OVERHEAD_BYTES",
    "Baseline",
    "Batch",
    "Buffer",
    "Changes",
    "Chunk",
    "Column",
    "Compaction",
    "Context",
    "Description",
    "DestinationChanged",
    "DrainFailed",
    "Emitted",
    "Emitter",
    "Envelope",
    "Extent",
    "FastPathMiss",
    "LogRewound",
    "Option",
    "Reader",
    "Record",
    "RecordsLost",
    "Reject",
    "Retry",
    "Sink",
    "SinkContext",
    "Source",
    "SourceChanged",
    "Stage",
    "StagedSink",
    "Subscription",
    "Tls",
    "TopicReplaced",
    "TopicSelection",
    "TransactionalSink",
    "Url",
    "UserCodeError",
    "WriterSchema",
    "is_loopback",
]
