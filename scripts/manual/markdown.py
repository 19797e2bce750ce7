"""What the generated pages share."""

import re
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], f"|{'---|' * len(header)}\n", *lines[1:]])


def plain(text: str) -> str:
    """Text that was written for a terminal, as a table's cell. What is in backticks stays code."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"[*|]", r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)
