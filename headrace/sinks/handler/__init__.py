"""The sink that calls a user's function."""

from .calling import Handler, is_async
from .options import HANDLER_OPTIONS, ONLY_FOR_A_HANDLER
from .sink import HandlerSink

__all__ = ["HANDLER_OPTIONS", "ONLY_FOR_A_HANDLER", "Handler", "HandlerSink", "is_async"]
