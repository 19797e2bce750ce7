"""Checks on what users call a table or a folder."""

import re

from headrace_checkpoint import ConfigError


def refuse_placeholder(name: str, kind: str) -> None:
    if placeholder := re.search(r"\{\w*\}", name):
        raise ConfigError(
            f"nothing fills in {placeholder[0]} in the name of this {kind}. Give the sink as a URL, with "
            "single braces around each placeholder."
        )
