"""One consumer of an ingest, from the reader to the acknowledgement."""

from .drain import State
from .ingest import Ingest, Plan, plan_of
from .pipeline import Assignment, run_pipeline
from .report import Counts, Report

__all__ = ["Assignment", "Counts", "Ingest", "Plan", "Report", "State", "plan_of", "run_pipeline"]
