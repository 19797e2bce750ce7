"""Turns decoded values into typed changes: inference, conversion, and the options for both."""

from .inference import Capabilities
from .options import SCHEMA_OPTIONS, SchemaOptions
from .store import SchemaStore

__all__ = ["SCHEMA_OPTIONS", "Capabilities", "SchemaOptions", "SchemaStore"]
