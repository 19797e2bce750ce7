"""Schemas: the columns of a destination, and what each can hold unchanged."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, TypeAlias

Row: TypeAlias = tuple[Any, ...]


class _Default(Enum):
    DEFAULT = auto()
    KEEP = auto()


# In a row: the record lacks this field, and the column has a default. An explicit null is None.
DEFAULT = _Default.DEFAULT
# In a row of a keyed sink: the stored value stays. A new row gets the column's default, or null.
KEEP = _Default.KEEP


class Kind(StrEnum):
    UNKNOWN = auto()  # Only nulls so far.
    BOOLEAN = auto()
    INTEGER = auto()
    FLOAT = auto()
    NUMBER = auto()  # A 64-bit integer or a double, value by value.
    DECIMAL = auto()
    TEXT = auto()
    BYTES = auto()
    TIMESTAMP = auto()  # With a zone.
    LOCAL_TIMESTAMP = auto()
    DATE = auto()
    TIME = auto()
    UUID = auto()
    JSON = auto()  # In a row, as its text.
    ARRAY = auto()
    STRUCT = auto()
    MAP = auto()  # Its keys are text.
    ANY = auto()  # A number, text or bytes, value by value.
    OTHER = auto()  # Text for the destination to parse.


NESTED = (Kind.ARRAY, Kind.STRUCT, Kind.MAP)


@dataclass(frozen=True, slots=True, kw_only=True)
class Type:
    kind: Kind
    bits: int = 64  # Of an integer or a float.
    length: int | None = None  # The most characters of text, or digits of a decimal.
    scale: int | None = None  # The most digits after the point, of a decimal or of seconds.
    item: "Type | None" = None  # Of an array, or the value of a map.
    fields: tuple[tuple[str, "Type"], ...] = ()  # Of a struct.
    as_text: bool = False  # Checked as its kind, but stored as it was written.
    numbers_only: bool = False  # Of a decimal that does not read text such as "12.50".
    shortest_only: bool = False  # Of a float that takes only numbers that it prints back digit for digit.
    spells: bool = False  # Of text that was another kind, and takes numbers and booleans as their text.
    holds_nul: bool = True
    holds_nan: bool = True
    holds_numerals: bool = True  # False if text such as "007" would be turned into a number.
    holds_outliers: bool = False  # Such as an infinite date. A row has them as text.
    source_type: str = ""  # Of another database's column, in PostgreSQL's words: smallint, interval.


@dataclass(frozen=True, slots=True, kw_only=True)
class Column:
    name: str
    field: str
    type: Type
    nullable: bool = True
    has_default: bool = False
    generated: bool = False
    inferred: bool = False  # Its type came from the data or a writer's schema, so it follows them.
    may_widen: bool = True  # False if an inferred type may only gain fields from now on.


@dataclass(frozen=True, slots=True, kw_only=True)
class Schema:
    """`ours` says that Headrace created the destination, or will."""

    columns: tuple[Column, ...] = ()
    ours: bool = True


class SchemaChanged(Exception):
    """From a staged sink: what its buffer holds does not fit the schema any more, and must be read again."""
