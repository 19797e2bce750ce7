"""What a sink with columns implements, to get typed rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from headrace.contracts.columns import Schema

from .options import SchemaOptions


class SchemaStore(ABC):
    """Keeps the one schema that all pipelines of a destination go by."""

    options: SchemaOptions

    @abstractmethod
    def schema(self) -> Schema:
        """The schema as last seen. Whoever writes rows must check that it still holds."""

    @abstractmethod
    def alter(self, change: Callable[[Schema], Schema]) -> None:
        """Apply `change` to the stored schema durably, while no other pipeline can.

        It may keep an inferred column from widening, but raises `ConfigError` if a declared one cannot.
        """

    def widen_as_declared(self) -> None:
        if self.options.as_declared(schema := self.schema()) != schema:
            self.alter(self.options.as_declared)


class SchemaCopy(SchemaStore):
    """Starts as another store's schema, and is altered only in memory."""

    def __init__(self, original: SchemaStore) -> None:
        self.options, self._schema = original.options, original.schema()

    def schema(self) -> Schema:
        return self._schema

    def alter(self, change: Callable[[Schema], Schema]) -> None:
        self._schema = change(self._schema)
