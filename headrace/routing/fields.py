"""Reads the fields that choose a route, as cheaply as the format allows."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from headrace.formats import Decoder
from headrace.formats.json.parser import Json

Path = tuple[str, ...]


def field_at(fields: object, path: Path) -> object:
    """None if there is none. A name may have dots in it."""
    if isinstance(fields, dict) and len(path) > 1 and (whole := ".".join(path)) in fields:
        return fields[whole]
    for name in path:
        fields = fields.get(name) if isinstance(fields, dict) else None
    return fields


def text_reader(decoder: Decoder, paths: Sequence[Path]) -> Callable[[Any], Any] | None:
    """A function that gives the fields of a plain JSON object, and builds no other value of it.

    Its result is a tuple only for several paths. It raises `msgspec.DecodeError`, `UnicodeDecodeError` or
    `RecursionError` unless they are all text or integers.
    """
    is_plain = type(decoder.format) is Json and not (decoder.transform or decoder.shape.is_active)
    names = sorted({name for path in paths for name in path})
    if not is_plain or any(a != b and a == b[: len(a)] for a in paths for b in paths):
        return None
    if any(each in '"\\' or not each.isprintable() for each in "".join(names)):  # msgspec takes no such name.
        return None
    attributes = {name: f"f{number}" for number, name in enumerate(names)}

    def struct(rests: Sequence[Path]) -> Any:
        if not any(rests):
            return str | int
        firsts = sorted({rest[0] for rest in rests})
        fields = [(attributes[n], struct([rest[1:] for rest in rests if rest[0] == n])) for n in firsts]
        return msgspec.defstruct("Routed", fields, rename={attributes[n]: n for n in firsts}, gc=False)

    decode = msgspec.json.Decoder(struct(paths)).decode
    pick = attrgetter(*(".".join(attributes[name] for name in path) for path in paths))
    return lambda payload: pick(decode(payload))
