"""A TOML file as any editor may have saved it, and the placeholders in its text."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import quote

from headrace.contracts.text import decode_text
from headrace_checkpoint import ConfigError

BACKSLASH_ADVICE = "Write paths with /, and put any other text with a backslash in 'single quotes'."

_MOST_BYTES = 1 << 20
_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([^}]*)\}|\$\{")
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)
_BEFORE_PASSWORD = re.compile(r"[\w+.-]+://(?:\$\{[^}]*\}|[^/:@])*:")


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Its message gives the place, and quotes no value.
        raise ConfigError(f"{path} is not valid TOML: {error}. {_advice(text, str(error))}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply. Name a config file.") from None


def read_secret(path: str) -> str:
    """Without the line end that editors and `echo` add."""
    if not path.isprintable() or "\\" in path:
        raise ConfigError(f"the file's path has a backslash. {BACKSLASH_ADVICE}")
    # Not shown, since a secret is easily put where its path belongs.
    secret = _read_text(Path(os.path.expanduser(path)), shown="the file that it names")  # noqa: PTH111
    if not (secret := secret.rstrip("\n")):
        raise ConfigError("the file that it names is empty. Put the secret in it.")
    return secret


def expand(value: object) -> object:
    """Fill in `${VAR}`, `${VAR:-default}` and `${file:PATH}`. What they give is not expanded again."""
    if isinstance(value, list):
        return [expand(item) for item in value]
    if isinstance(value, dict):
        return {key: expand(item) for key, item in value.items()}
    return _PLACEHOLDER.sub(_fill, value) if isinstance(value, str) else value


def _fill(match: re.Match[str]) -> str:
    if match[0] == "$${":
        return "${"
    inside = match[1] or ""
    if inside.startswith("file:"):
        found = read_secret(inside.removeprefix("file:"))
    elif variable := _VARIABLE.fullmatch(inside):
        name, default = variable.groups()
        # An empty one is nearly always a secret that failed to arrive.
        if (found := os.environ.get(name) or default) is None:
            raise ConfigError(
                f"the variable {name} is not set, or empty. Set it, or write ${{{name}:-default}}."
            )
    else:
        raise ConfigError(
            "a placeholder is ${VAR}, ${VAR:-default} or ${file:PATH}. For ${ itself, write $${."
        )
    before, after = match.string[: match.start()], match.string[match.end() :]
    is_password = _BEFORE_PASSWORD.fullmatch(before) and after.startswith("@")
    return quote(found, safe="", errors="surrogateescape") if is_password else found


def _read_text(path: Path, *, shown: str | None = None) -> str:
    shown = shown or str(path)
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {shown}: {error.strerror}. Check the path and its rights.") from None
    if len(content) > _MOST_BYTES:
        raise ConfigError(f"{shown} has over 1 MiB. Check the path.")
    try:
        return decode_text(content)
    except UnicodeDecodeError as error:
        # A guess at the code page could change a name or a password.
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"line {line} of {shown} is not UTF-8. Save the file as UTF-8.") from None


def _advice(text: str, complaint: str) -> str:
    place = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if "\\" in line:
        return BACKSLASH_ADVICE
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
        return "That line has typographic quotes or spaces. Type plain ones."
    if "twice" in complaint or "overwrite" in complaint:
        return "Keep one of the two."
    return 'Write key = value, with text, sizes and durations in quotes: batch_size = "5MiB".'
