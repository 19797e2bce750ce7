"""Loads the native kernel, if this installation was built with it and it is not switched off."""

import importlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

SWITCH = "HEADRACE_KERNEL"


def _why_not() -> str | None:
    if os.environ.get(SWITCH, "").strip().lower() in ("off", "0", "false", "no"):
        return f"{SWITCH} is off"
    try:
        importlib.import_module("._native", __name__)
    except ModuleNotFoundError:
        return (
            "it was installed without; to build it, put cargo on the PATH and install again with "
            "--force-reinstall --no-cache-dir"
        )
    except ImportError as error:
        return f"it cannot be loaded: {error}"
    return None


_WHY_NOT = _why_not()
# `native` may be used only if this is true.
is_active = _WHY_NOT is None

if TYPE_CHECKING or is_active:
    from . import _native as native

    Sequence.register(native.Payloads)

PayloadList: TypeAlias = "native.Payloads | list[bytes | None]"


def copy_of(payloads: Sequence[bytes | None]) -> PayloadList:
    """One that can be extended. Payloads that are no objects yet stay so."""
    return payloads[:] if is_active and isinstance(payloads, native.Payloads) else list(payloads)


def size_of(payloads: Sequence[bytes | None]) -> int:
    if is_active and isinstance(payloads, native.Payloads):
        return payloads.size_bytes()
    return sum(map(len, filter(None, payloads)))


def describe() -> str:
    return "native kernel" if is_active else f"pure Python, no kernel: {_WHY_NOT}"


__all__ = ["SWITCH", "PayloadList", "copy_of", "describe", "is_active", "native", "size_of"]
