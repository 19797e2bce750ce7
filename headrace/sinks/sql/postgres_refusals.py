"""Tells the errors that a row is at fault for from PostgreSQL's others."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from headrace.contracts import Reject

# Bad data, a constraint, a view's check option, a value too large for an index, a trigger's RAISE.
_ROW_FAULTS = ("22", "23", "44", "54", "P0")


@contextmanager
def blaming(done: int = 0) -> Iterator[None]:
    """Raise `Reject` for a row's fault. `done` rows came before the first that a COPY was given."""
    try:
        yield
    except psycopg.Error as error:
        if not (error.sqlstate or "").startswith(_ROW_FAULTS):
            raise
        facts = error.diag
        place = re.search(r"^COPY .*?, line (\d+)(?:, column ([^:\n]+))?", facts.context or "", re.MULTILINE)
        cause = facts.message_primary or str(error)
        if place and place[2]:
            cause = f"column {place[2]!r}: {cause}"
        if facts.message_detail:
            cause = f"{cause}. {facts.message_detail}"
        raise Reject(cause, done + int(place[1]) - 1 if place else None) from error
