"""Compiles Protobuf schemas."""

from .compiler import ROOT, compile_file, compile_sources

__all__ = ["ROOT", "compile_file", "compile_sources"]
