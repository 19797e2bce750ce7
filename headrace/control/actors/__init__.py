"""The `ray` executor: each pipeline is an actor. Placement, membership and transport are all Ray's.

Ray takes a second to import, so nothing here does that until `connect` has, on a thread.
"""

from .attendant import run_as_actor
from .connection import connect

__all__ = ["connect", "run_as_actor"]
