"""The supervisor, its executors, and the ways to run them."""

from .foreground import run
from .replay import Replayed, replay
from .service import Service, consume
from .status import Status

__all__ = ["Replayed", "Service", "Status", "consume", "replay", "run"]
