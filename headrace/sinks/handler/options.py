"""The options for the user's own code: a handler, and for some of them a transform."""

from collections.abc import Mapping

from headrace.contracts import Option, Retry, Url
from headrace.contracts.options import choice, count, duration
from headrace.integrations.models import read_model

DEFAULT_TARGET = "default"
# With more of an ORM's objects alive at once, the garbage collector costs more than the commits save.
ORM_BATCH_RECORDS = 5000


def _targets(value: object) -> dict[str, Url]:
    given = {DEFAULT_TARGET: value} if isinstance(value, str) else value
    if not (isinstance(given, Mapping) and given):
        raise ValueError("a topic's URL, or a table of them by name")
    if not all(isinstance(name, str) and name.isidentifier() and name.isascii() for name in given):
        raise ValueError("a table of URLs, whose names have only letters, digits and underscores")
    return {name: Url.parse(str(url)) for name, url in given.items()}


# An ingest without a handler refuses these.
ONLY_FOR_A_HANDLER = (
    Option(
        "model", "Validate each value as this Pydantic model, dataclass or struct, module:Class.", read_model
    ),
    Option("handler_timeout", "How long one call of the handler may take.", duration),
    Option("emit", "The URL of the topic for batch.emit, or a table of them by name.", _targets, secret=True),
)
HANDLER_OPTIONS = (
    *ONLY_FOR_A_HANDLER,
    Option(
        "on_error",
        "When a record makes the handler or the transform raise: stop, or dead_letter.",
        choice("stop", "dead_letter"),
        "stop",
    ),
    Option("max_failures", "Stop once so many records in a row have made either of them raise.", count, 100),
    Option("retry", "Which exceptions are passing: a table, or on=TimeoutError,attempts=5.", Retry.parse),
    Option(
        "max_batch_records",
        f"The most records for one transaction of a handler or a table. With an ORM, {ORM_BATCH_RECORDS:,}.",
        count,
    ),
    Option("max_outbox", "Hold the handler back while so many emitted records are unsent.", count, 100_000),
)
