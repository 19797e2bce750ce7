"""PostgreSQL's types, as what each of them holds unchanged."""

import re
from collections.abc import Mapping
from dataclasses import replace

from headrace.contracts.columns import Kind, Type

SQL_TYPES: Mapping[Kind, str] = {
    Kind.UNKNOWN: "text",
    Kind.BOOLEAN: "boolean",
    Kind.INTEGER: "bigint",
    Kind.FLOAT: "double precision",
    Kind.DECIMAL: "numeric",
    Kind.TEXT: "text",
    Kind.BYTES: "bytea",
    Kind.TIMESTAMP: "timestamp with time zone",
    Kind.LOCAL_TIMESTAMP: "timestamp without time zone",
    Kind.DATE: "date",
    Kind.TIME: "time without time zone",
    Kind.UUID: "uuid",
    Kind.JSON: "jsonb",
}

_MODIFIER = re.compile(r"\((\d+)(?:,(-?\d+))?\)")
_TIMES = (Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP, Kind.TIME)
WITH_OUTLIERS = (*_TIMES, Kind.DATE, Kind.DECIMAL)
_TYPES: Mapping[str, Type] = {
    **{
        name: Type(
            kind=kind,
            holds_nul=False,
            holds_outliers=kind in WITH_OUTLIERS,
            scale=6 if kind in _TIMES else None,
        )
        for kind, name in SQL_TYPES.items()
        if kind is not Kind.UNKNOWN
    },
    "smallint": Type(kind=Kind.INTEGER, bits=16),
    "integer": Type(kind=Kind.INTEGER, bits=32),
    "real": Type(kind=Kind.FLOAT, bits=32),
    "character varying": Type(kind=Kind.TEXT, holds_nul=False),
    "character": Type(kind=Kind.TEXT, holds_nul=False),
    "json": Type(kind=Kind.JSON),
    # These cut or round what they parse. A name has 63 bytes, and a character up to four.
    "name": Type(kind=Kind.OTHER, holds_nul=False, length=15),
    '"char"': Type(kind=Kind.OTHER, holds_nul=False, length=1),
    "money": Type(kind=Kind.OTHER, holds_nul=False, scale=2),
    "interval": Type(kind=Kind.OTHER, holds_nul=False, scale=6),
    "time with time zone": Type(kind=Kind.OTHER, holds_nul=False, scale=6),
}


def base_name(sql_type: str) -> str:
    return _MODIFIER.sub("", sql_type)


def type_of(sql_type: str) -> Type:
    """From the words of `format_type`."""
    if sql_type.endswith("[]"):
        return Type(kind=Kind.ARRAY, item=type_of(sql_type.removesuffix("[]")))
    to = _TYPES.get(base_name(sql_type), Type(kind=Kind.OTHER, holds_nul=False))
    if not (modifier := _MODIFIER.search(sql_type)):
        return to
    if to.kind is Kind.DECIMAL:
        return replace(to, length=int(modifier[1]), scale=int(modifier[2] or 0))
    if to.kind is Kind.TEXT:
        return replace(to, length=int(modifier[1]))
    return to if to.scale is None else replace(to, scale=int(modifier[1]))


def sql_type_of(to: Type) -> str:
    if to.item:
        return f"{sql_type_of(to.item)}[]"
    return to.source_type or SQL_TYPES[to.kind] + (f"({to.length},{to.scale})" if to.length else "")


def replica_type(to: Type) -> Type:
    if to.item:
        return Type(kind=Kind.ARRAY, item=replica_type(to.item))
    return replace(type_of(to.source_type), source_type=to.source_type)


INFERRED: Mapping[Kind, Type] = {
    **{kind: type_of(name) for kind, name in SQL_TYPES.items()},
    Kind.UNKNOWN: Type(kind=Kind.UNKNOWN),
    Kind.DECIMAL: Type(kind=Kind.DECIMAL, numbers_only=True, holds_outliers=True),
    Kind.FLOAT: Type(kind=Kind.FLOAT, shortest_only=True),  # For as long as it can become a decimal.
}
