"""Positions, deltas, checkpoints and the metastores that hold them. Reach it through `headrace`."""

from .checkpoint import Checkpoint, Conflict, Delta, Mark, Span
from .database import Database, TransactionEnded, open_database
from .dead_letters import DeadLetter
from .decisions import KEPT_DECISIONS, StoredDecision
from .errors import (
    Busy,
    CheckpointGone,
    ConfigError,
    DatabaseError,
    HeadraceError,
    Overtime,
    ThirdPartyUnavailable,
    Unavailable,
    UnknownOption,
)
from .heartbeats import HEARTBEAT_INTERVAL_S, Heartbeat, client_name
from .metastore import Metastore, Writer
from .positions import Position, format_position, parse_position
from .sequences import Sequences

__all__ = [
    "HEARTBEAT_INTERVAL_S",
    "KEPT_DECISIONS",
    "Busy",
    "Checkpoint",
    "CheckpointGone",
    "ConfigError",
    "Conflict",
    "Database",
    "DatabaseError",
    "DeadLetter",
    "Delta",
    "HeadraceError",
    "Heartbeat",
    "Mark",
    "Metastore",
    "Overtime",
    "Position",
    "Sequences",
    "Span",
    "StoredDecision",
    "ThirdPartyUnavailable",
    "TransactionEnded",
    "Unavailable",
    "UnknownOption",
    "Writer",
    "client_name",
    "format_position",
    "open_database",
    "parse_position",
]
