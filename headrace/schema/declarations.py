"""The `columns` option: types and conversions as people write them, and the same spelled back."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from zoneinfo import ZoneInfo

from headrace.contracts.columns import Kind, Type
from headrace.contracts.options import suggest
from headrace.formats.conversions import SOURCES, TRUNCATABLE, Conversion
from headrace.formats.lists import quoted, split_list

_PLAIN = ("boolean", "integer", "float", "decimal", "text", "bytes", "date", "time", "uuid", "json")
_KINDS = {name: Kind(name) for name in (*_PLAIN, "timestamp", "local_timestamp")}
_EXPECTED = (
    "field:type pairs such as id:integer,total:decimal(12,2), of the types "
    f"{', '.join(_KINDS)}, list<type>, map<text,type> and struct<field:type,...>"
)
_CONVERSION = re.compile(
    r"(?P<type>.*?)(?:\s+from\s+(?P<source>\w+))?(?:\s+in\s+(?P<zone>[\w/+-]+))?(?P<truncated>\s+truncated)?",
    re.IGNORECASE | re.DOTALL,
)
_MOST_DEPTH = 32


class Declaration(NamedTuple):
    type: Type
    conversion: Conversion | None = None

    def __str__(self) -> str:
        return f"{spell(self.type)} {self.conversion or ''}".strip()


def declarations(value: object) -> dict[str, Declaration]:
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, list | tuple) else split_list(str(value), "(<")
        pairs = [_pair(str(item)) for item in items if str(item).strip()]
    declared = {}
    for field, written in pairs:
        if field in declared:
            raise ValueError(f"each field once, unlike {field!r}")
        if not field or not isinstance(field, str):
            raise ValueError(_EXPECTED)
        declared[field] = written if isinstance(written, Declaration) else _declaration(field, str(written))
    return declared


def spell_declarations(declared: Mapping[str, Declaration]) -> str:
    return ",".join(f"{quoted(field)}:{declaration}" for field, declaration in declared.items())


def spell(to: Type) -> str:
    if to.kind is Kind.STRUCT:
        return f"struct<{','.join(f'{quoted(name)}:{spell(its)}' for name, its in to.fields)}>"
    if to.item is not None:
        return f"list<{spell(to.item)}>" if to.kind is Kind.ARRAY else f"map<text,{spell(to.item)}>"
    if to.length and to.kind is Kind.DECIMAL:
        return f"decimal({to.length},{to.scale})"
    return f"{to.kind}({to.length})" if to.length else str(to.kind)


def _pair(item: str) -> tuple[str, str]:
    if named := re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*:(.*)', item, re.DOTALL):
        return named[1].replace('""', '"'), named[2]
    # A name may hold colons, and a type holds them only inside its brackets.
    nested = re.search(r":\s*(struct|list|array|map)\s*<", item, re.IGNORECASE)
    at = nested.start() if nested else item.rfind(":")
    return (item[:at].strip(), item[at + 1 :]) if at >= 0 else ("", item)


def _declaration(field: str, written: str) -> Declaration:
    parts = _CONVERSION.fullmatch(written.strip())
    assert parts is not None
    to, source, zone = _type(parts["type"], 0), parts["source"] and parts["source"].lower(), parts["zone"]
    if source and source not in (known := SOURCES.get(to.kind, ())):
        choices = suggest(source, known) if known else "It has no conversions."
        raise ValueError(f"a conversion that exists, unlike {to.kind} from {source} for {field!r}. {choices}")
    if source == "base64" and to.kind is Kind.DECIMAL and to.length is None:
        raise ValueError(f"the scale of a decimal in base64, as in {field}:decimal(12,2) from base64")
    if zone and (to.kind is not Kind.TIMESTAMP or source not in (None, "text")):
        raise ValueError(f"a zone only for a timestamp that is written as text, unlike {field!r}")
    if zone:
        try:
            ZoneInfo(zone := "UTC" if zone.upper() == "UTC" else zone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"a zone such as UTC or Europe/Berlin for {field!r}, unlike {zone!r}") from None
    if parts["truncated"] and (to.kind not in TRUNCATABLE or (to.kind is Kind.DECIMAL and not to.length)):
        raise ValueError(f"truncated only after a time, an integer or a decimal(p,s), unlike {field!r}")
    conversion = Conversion(source=source, zone=zone, truncated=bool(parts["truncated"]))
    return Declaration(to, conversion if str(conversion) else None)


def _type(written: str, depth: int) -> Type:
    word = "".join(written.lower().split())
    if word in _KINDS:
        return Type(kind=_KINDS[word])
    digits = re.fullmatch(r"decimal\(([1-9]\d{0,2}),(\d{1,3})\)", word)
    if digits and int(digits[2]) <= int(digits[1]):
        return Type(kind=Kind.DECIMAL, length=int(digits[1]), scale=int(digits[2]))
    nested = re.fullmatch(r"\s*(struct|list|array|map)\s*<(.+)>\s*", written, re.IGNORECASE | re.DOTALL)
    if not nested or depth > _MOST_DEPTH:
        raise ValueError(f"{_EXPECTED}; {written.strip()!r} is none of them")
    parts = split_list(nested[2], "(<")
    if nested[1].lower() == "struct":
        fields = [_pair(part) for part in parts]
        names = {name.lower() for name, _ in fields} - {""}
        if not fields or len(names) < len(fields):
            raise ValueError(f"struct<field:type,...> with each field once, unlike {written.strip()!r}")
        return Type(kind=Kind.STRUCT, fields=tuple((name, _type(its, depth + 1)) for name, its in fields))
    is_map = nested[1].lower() == "map"
    if is_map and len(parts) == 2 and parts[0].strip().lower() == "text":
        del parts[0]
    if len(parts) != 1:
        raise ValueError(f"list<type> or map<text,type>, unlike {written.strip()!r}")
    return Type(kind=Kind.MAP if is_map else Kind.ARRAY, item=_type(parts[0], depth + 1))
