"""One consumer of an ingest, from the reader to the acknowledgement."""

from .drain import State
from .pipeline import Assignment, run_pipeline
from .report import Counts, Report

__all__ = ["Assignment", "Counts", "Report", "State", "run_pipeline"]
