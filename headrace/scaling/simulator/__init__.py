"""The production controller against a model of a broker, its pipelines and a sink."""

from .model import Model
from .simulation import Decider, Outcome, simulate
from .trace import Trace, parse_trace

__all__ = ["Decider", "Model", "Outcome", "Trace", "parse_trace", "simulate"]
