"""An ingest's options, and the plugins that they name."""

from .ingest import Ingest, plan_of
from .plan import Plan

__all__ = ["Ingest", "Plan", "plan_of"]
