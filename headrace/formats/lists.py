"""Options that are lists, written as one text."""

import re

_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}


def split_list(text: str, brackets: str = "([{", quotes: str = '"') -> list[str]:
    """The items between the commas that are outside brackets and quotes."""
    in_quotes = "".join(f"{quote}[^{quote}]*{quote}|" for quote in quotes)
    closing = {_CLOSING[bracket] for bracket in brackets}
    items, depth = [""], 0
    for token in re.findall(f"{in_quotes}.", text, re.DOTALL):
        depth += (token in set(brackets)) - (token in closing)
        if token == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item.strip()]


def quoted(name: str) -> str:
    """A field's name as it can stand in such a list."""
    return name if re.fullmatch(r"[\w@$-]+", name) else '"' + name.replace('"', '""') + '"'
