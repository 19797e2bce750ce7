"""The supervisor, its executors, and the ways to run them."""

from .foreground import run
from .service import Service, consume
from .status import Status

__all__ = ["Service", "Status", "consume", "run"]
