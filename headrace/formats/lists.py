"""Options that are lists, written as one text."""

import re

_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}


def split_list(text: str, brackets: str = "([{", quotes: str = '"') -> list[str]:
    """The items between the commas that are outside brackets and quotes."""
    quoted = "".join(f"{quote}[^{quote}]*{quote}|" for quote in quotes)
    closing = {_CLOSING[bracket] for bracket in brackets}
    items, depth = [""], 0
    for token in re.findall(f"{quoted}.", text, re.DOTALL):
        depth += (token in set(brackets)) - (token in closing)
        if token == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item.strip()]
