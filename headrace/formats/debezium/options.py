"""The options that only the Debezium format has."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.contracts.options import Option, choice, text
from headrace_checkpoint import ConfigError


def _placeholder(value: object) -> str:
    if (given := text(value)).startswith("hex:"):
        bytes.fromhex(given[4:])
    return given


DEBEZIUM_OPTIONS: Sequence[Option] = (
    Option(
        "cdc",
        "What becomes of Debezium's changes: replica applies them by key, and history keeps each as a row. "
        "By default replica. A handler gets the history.",
        choice("replica", "history"),
    ),
    Option(
        "unavailable_value_placeholder",
        "The connector's setting of this name, if it has been changed.",
        _placeholder,
    ),
)


def choose_cdc(settings: Mapping[str, Any], *, has_handler: bool, has_keys: bool, into: str) -> str | None:
    """The setting `cdc` for an ingest's sink. Raises `ConfigError` if that cannot hold a replica."""
    cdc: str | None = settings["cdc"]
    if settings["format"] != "debezium" or cdc == "history":
        return cdc
    if has_handler and cdc is None:
        return "history"
    if has_handler or not has_keys:
        raise ConfigError(
            f"{into} cannot update or delete a row, so it cannot be a replica. Set cdc=history to keep "
            "every change as a row."
        )
    return cdc
