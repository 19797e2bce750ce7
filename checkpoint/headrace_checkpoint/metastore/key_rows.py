"""A key's version as a row of `headrace_key_versions`, in as few bytes as it can have.

A key is known by a digest of 88 bits. 64 of them, mixed with the destination's number, are the row's `slot`,
and the rest is in its `version`. A key whose slot is another's takes the next one.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from headrace_checkpoint.versions import Origin, Version

DIGEST_BYTES = 11
PROBES = 4
_CHECK_BITS, _TIME_BITS, _HEAD_BYTES = 24, 48, 10
_DELETE, _SNAPSHOT, _LONG = 0x80, 0x40, 0x20  # Below them: the position's length, and the probe.
_NO_TIME, _NEUTRAL_TIME = 0, 1 << _TIME_BITS - 1
_ALL_64, _SIGN = (1 << 64) - 1, 1 << 63


@cache
def _msgpack() -> Any:
    import msgspec  # Here, since it would slow down `headrace --help`.

    return msgspec.msgpack


def salt_of(number: int) -> int:
    return number * 0x9E3779B97F4A7C15 & _ALL_64


def slot_of(digest: int, salt: int, probe: int) -> int:
    return (((digest >> _CHECK_BITS) ^ salt) + probe & _ALL_64) - _SIGN


def digest_in(slot: int, packed: bytes, salt: int) -> int:
    home = slot + _SIGN - packed[_HEAD_BYTES - 1] % PROBES & _ALL_64
    return (home ^ salt) << _CHECK_BITS | int.from_bytes(packed[: _CHECK_BITS // 8])


def pack(version: Version, digest: int, probe: int, number_of: Callable[[Origin], int]) -> bytes:
    """All but the version's own origin."""
    _, position, time_ms, is_delete, order, snapshot, is_moved, sent_us, kept, _ = version
    flags = is_delete * _DELETE | probe
    is_plain = snapshot is None or (snapshot and not order)
    if is_plain and not (is_moved or sent_us or kept) and len(position) < 8:
        flags |= len(position) * PROBES | (_SNAPSHOT if snapshot else 0)
        body: Any = position + (snapshot or order)
    else:
        flags |= _LONG
        body = [position, order, snapshot, is_moved, sent_us, sorted(kept)]
        for each in version.earlier:
            body.append([number_of(each.origin), *each[1:7], sorted(kept - each.kept)])
            kept = each.kept
    time = _NO_TIME if time_ms is None else min(max(time_ms + _NEUTRAL_TIME, 1), 2 * _NEUTRAL_TIME - 1)
    head = ((digest & (1 << _CHECK_BITS) - 1) << _TIME_BITS | time) << 8 | flags
    return head.to_bytes(_HEAD_BYTES) + bytes(_msgpack().encode(body))


def unpack(origin: Origin, packed: bytes, origin_of: Callable[[int], Origin]) -> Version:
    flags, time = packed[_HEAD_BYTES - 1], int.from_bytes(packed[_CHECK_BITS // 8 : _HEAD_BYTES - 1])
    time_ms, is_delete = None if time == _NO_TIME else time - _NEUTRAL_TIME, flags >= _DELETE
    body = tuple(_msgpack().decode(packed[_HEAD_BYTES:]))
    if not flags & _LONG:
        length = flags % _LONG // PROBES
        if flags & _SNAPSHOT:
            return Version(origin, body[:length], time_ms, is_delete, (), body[length:])
        return Version(origin, body[:length], time_ms, is_delete, body[length:])
    position, order, snapshot, is_moved, sent_us, fields, *older = body
    latest = _version(origin, position, time_ms, is_delete, order, snapshot, is_moved)
    kept, earlier = frozenset(fields), []
    for number, *facts, written in older:
        kept = kept.difference(written)
        earlier.append(_version(origin_of(number), *facts)._replace(kept=kept))
    return latest._replace(sent_us=sent_us, kept=frozenset(fields), earlier=tuple(earlier))


def _version(origin: Origin, *facts: Any) -> Version:
    values: list[Any] = [tuple(fact) if isinstance(fact, list) else fact for fact in facts]
    return Version(origin, *values)
