"""Bytes to values, and values to typed rows. Nothing here knows where the rows go."""

from .decoder import FORMAT_OPTIONS, Decoder

__all__ = ["FORMAT_OPTIONS", "Decoder"]
