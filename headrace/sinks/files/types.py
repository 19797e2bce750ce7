"""The types that a Parquet file can give its columns."""

from collections.abc import Mapping
from typing import Any

from headrace.contracts.columns import Kind, Type
from headrace.schema.declarations import Declaration
from headrace.schema.inference import Capabilities
from headrace_checkpoint import ConfigError

_MOST_DIGITS = 38  # What DuckDB and Polars read as a decimal.
_PLAIN = (Kind.UNKNOWN, Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.TEXT, Kind.BYTES, Kind.DATE, Kind.JSON)
_TYPES: Mapping[Kind, Type] = {
    **{kind: Type(kind=kind) for kind in _PLAIN},
    **{kind: Type(kind=kind, scale=6) for kind in (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP, Kind.TIME)},
    Kind.UUID: Type(kind=Kind.UUID, as_text=True),
    Kind.DECIMAL: Type(kind=Kind.DECIMAL, length=_MOST_DIGITS, scale=0, numbers_only=True),
}


def capabilities(settings: Mapping[str, Any]) -> Capabilities:
    return Capabilities(
        types=_TYPES,
        # Only until a column takes an integer that no float holds: see `FolderSchemaStore.pin`.
        widenings={Kind.INTEGER: [Kind.FLOAT, Kind.DECIMAL]},
        max_columns=10_000,
        max_name_bytes=255,
        reserved_names=frozenset(by.key.lower() for by in settings["partition_by"] or ()),
        fold=str.lower,  # As DuckDB, Spark and Athena do.
        nests=True,
        infers_structs=settings["nested"] == "struct",
    )


def check_declared(declared: Mapping[str, Declaration]) -> None:
    for field, (to, _) in declared.items():
        if to.kind is Kind.DECIMAL and not 0 < (to.length or 0) <= _MOST_DIGITS:
            raise ConfigError(
                f"columns: in Parquet a decimal has a fixed precision of up to {_MOST_DIGITS} digits. "
                f"Declare it as {field}:decimal(12,2), for example."
            )
