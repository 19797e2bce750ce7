"""The production controller against a model of a broker, its pipelines and a sink."""

from .model import Model
from .simulation import Outcome, Scaler, simulate
from .trace import Trace, parse_trace

__all__ = ["Model", "Outcome", "Scaler", "Trace", "parse_trace", "simulate"]
