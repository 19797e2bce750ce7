"""Positions, deltas, checkpoints and the metastores that hold them. Reach it through `headrace`."""

from .checkpoint import Checkpoint, CheckpointDelta, Conflict, Mark, Span
from .databases.base import Database, TransactionEnded
from .databases.opening import open_database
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
from .metastore.dead_letters import DeadLetter
from .metastore.decisions import KEPT_DECISIONS, StoredDecision
from .metastore.heartbeats import HEARTBEAT_INTERVAL_S, Heartbeat, client_name
from .metastore.metastore import Metastore, StoredIngest
from .positions import Position, format_position, parse_position
from .sequences import Sequences

__all__ = [
    "HEARTBEAT_INTERVAL_S",
    "KEPT_DECISIONS",
    "Busy",
    "Checkpoint",
    "CheckpointDelta",
    "CheckpointGone",
    "ConfigError",
    "Conflict",
    "Database",
    "DatabaseError",
    "DeadLetter",
    "HeadraceError",
    "Heartbeat",
    "Mark",
    "Metastore",
    "Overtime",
    "Position",
    "Sequences",
    "Span",
    "StoredDecision",
    "StoredIngest",
    "ThirdPartyUnavailable",
    "TransactionEnded",
    "Unavailable",
    "UnknownOption",
    "client_name",
    "format_position",
    "open_database",
    "parse_position",
]
