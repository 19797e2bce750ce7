"""Reads a file that a person has saved."""

import io
import json


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, and with any line ends."""
    # The function is JSON's, and only looks at the first bytes. DOS ended its files with Ctrl-Z.
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read().rstrip("\x1a")
