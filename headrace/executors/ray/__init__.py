"""The `ray` executor: each pipeline is an actor. Placement, membership and transport are all Ray's.

Ray takes a second to import, so nothing here does that until `connect` has, on a thread.
"""

from .connection import connect
from .handle import run_as_actor

__all__ = ["connect", "run_as_actor"]
