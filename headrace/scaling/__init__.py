"""How many pipelines to run, and why. Nothing here does I/O or reads a clock."""

from .controller import Controller
from .decision import Decision, Reason, explain
from .observation import Observation, Phase, PipelineView, Work
from .peers import PROTOCOL, Peer
from .policies.base import Policy, Proposal, Situation
from .rules import Rules
from .window import Load

__all__ = [
    "PROTOCOL",
    "Controller",
    "Decision",
    "Load",
    "Observation",
    "Peer",
    "Phase",
    "PipelineView",
    "Policy",
    "Proposal",
    "Reason",
    "Rules",
    "Situation",
    "Work",
    "explain",
]
