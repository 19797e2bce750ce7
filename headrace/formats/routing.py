"""How a format whose records say where they belong sends each to its table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.contracts import Chunk

# Among a route's options: they only do for such records as the one that was asked.
PROVISIONAL = "provisional"
# Among the settings of a route's format: what `route_options` gave for that route.
ROUTE_DEFAULTS = "route_defaults"


class FormatRouting(ABC):
    """What `Format.routing` returns. Each pipeline has its own.

    An ingest of such a format into a sink's URL is always routed. If it names one fixed table or folder,
    that is its only route, and all of this still applies. For each batch the core calls:

    1. `locate` for every record, in order;
    2. `route_options` for the first record of a route that the metastore does not know yet;
    3. `Format.for_route` when this pipeline first uses a route;
    4. the route's format, as for any ingest, with chunks that hold only the route's records;
    5. `release`.

    The chunks of step 4 are other objects, with other indexes, but hold the very same payload objects. So
    `locate` may keep what it has parsed by payload, or by partition and position, for step 4 to take.
    """

    # The template for a sink that has the option `table`, if the user has not set it: "{table}".
    default_table: str
    # The placeholders that it fills, from the widest to the narrowest: ("database", "schema", "table").
    # One that a template uses brings in those before it, so namesakes in two schemas never share a table.
    placeholders: Sequence[str]

    @abstractmethod
    def locate(self, chunk: Chunk, index: int) -> tuple[str, ...] | None:
        """The record's value for each of `placeholders`, or None to skip it. `Reject` makes a dead letter.

        It gets null and empty payloads too. A value may be empty if the template does not use it.
        """

    def route_options(self, chunk: Chunk, index: int) -> Mapping[str, Any]:
        """Defaults for the sink's options of this record's route, such as {"key": ["id"]}, as JSON values.

        They are stored with the route and never asked for again, unless they have `PROVISIONAL`. The user's
        options win, and one that the sink lacks is left out. `Reject` makes a dead letter of the record, and
        the route's next is asked.
        """
        return {}

    def release(self) -> None:  # noqa: B027
        """The batch is decoded or given up: forget what `locate` has kept."""
