"""How many pipelines to run, and why. Nothing here does I/O or reads a clock."""

from .controller import Controller
from .decision import Decision, Reason, explain
from .observation import Observation, Phase, PipelineView, Work
from .peers import PROTOCOL, Peer
from .rules import Rules

__all__ = [
    "PROTOCOL",
    "Controller",
    "Decision",
    "Observation",
    "Peer",
    "Phase",
    "PipelineView",
    "Reason",
    "Rules",
    "Work",
    "explain",
]
