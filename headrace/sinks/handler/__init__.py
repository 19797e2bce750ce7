"""The sink that calls a user's function."""

from .sink import Handler, HandlerSink

__all__ = ["Handler", "HandlerSink"]
