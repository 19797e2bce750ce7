"""Headrace moves records from Kafka, Pulsar and NATS JetStream into your storage exactly once."""

from importlib import import_module
from typing import TYPE_CHECKING

from headrace import contracts
from headrace.contracts import *  # noqa: F403
from headrace_checkpoint import (
    Checkpoint,
    ConfigError,
    HeadraceError,
    Mark,
    Position,
    StoredIngest,
    Unavailable,
)

if TYPE_CHECKING:
    from headrace.admin.letters import DeadLetter, dead_letters
    from headrace.admin.replay import Replayed, replay
    from headrace.ingest import Ingest
    from headrace.monitoring.status import Health, Status
    from headrace.runtime.foreground import run
    from headrace.runtime.service import Service, consume
    from headrace.sinks.handler.transaction import Transaction
else:
    # On first use, so that `headrace --help` does not wait for them.
    _LATER = {
        **dict.fromkeys(("DeadLetter", "dead_letters"), "headrace.admin.letters"),
        **dict.fromkeys(("Replayed", "replay"), "headrace.admin.replay"),
        **dict.fromkeys(("Health", "Status"), "headrace.monitoring.status"),
        **dict.fromkeys(("Service", "consume"), "headrace.runtime.service"),
        "run": "headrace.runtime.foreground",
        "Ingest": "headrace.ingest",
        "Transaction": "headrace.sinks.handler.transaction",
    }

    def __getattr__(name):
        if name not in _LATER:
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        return getattr(import_module(_LATER[name]), name)

    def __dir__():
        return sorted({*globals(), *_LATER})


__all__ = ["Checkpoint", "ConfigError", "HeadraceError", "Mark", "Position", "StoredIngest", "Unavailable"]
__all__ += ["Health", "Ingest", "Replayed", "Service", "Status", "Transaction", "consume", "replay", "run"]
__all__ += ["DeadLetter", "dead_letters"]
__all__ += contracts.__all__
