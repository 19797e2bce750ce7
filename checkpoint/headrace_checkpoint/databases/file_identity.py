"""Telling a file from its copies."""

import ctypes
import os
import struct
import sys
from pathlib import Path

_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_SIZE, _STATX_BTIME_OFFSET = 256, 80


def file_identity(path: Path) -> dict[str, str]:
    """What a rename, a remount and a restart keep, and a copy does not. So the device is left out.

    Two new volumes give their first files the same inode, and only the time of creation tells those apart.
    """
    status = path.stat()
    created = _created_on_linux(path) if sys.platform == "linux" else getattr(status, "st_birthtime", None)
    return {"inode": str(status.st_ino)} | ({"created": str(created)} if created else {})


def _created_on_linux(path: Path) -> int | None:
    """In nanoseconds. Python's own `stat` leaves it out there."""
    statx, buffer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(_STATX_SIZE)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, buffer) != 0:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", buffer, _STATX_BTIME_OFFSET)
    return seconds * 10**9 + nanoseconds if struct.unpack_from("I", buffer)[0] & _STATX_BTIME else None
