"""Finding the objects that repeat a field, which a parser passes over in silence, by counting commas.

In an object with no repeats, each comma either parts two fields that were kept or lies within a kept value.
A repeat, at any depth, leaves a further one. So no record has fewer than can be explained, and a slice whose
total is explained has no record with more.
"""

from collections.abc import Iterable, Sequence, Set
from itertools import compress, count, repeat
from operator import add, sub
from typing import Any

from msgspec import Raw

_SPARSE_BYTES = 32

# A column's values: as they were written, or as text with the same commas.
Texts = Sequence[Raw] | Sequence[str | None]


def repeats(
    payloads: Sequence[bytes],
    joined: bytes,
    fields: int,
    absences: Sequence[Sequence[bool]],
    columns: Iterable[Texts],
    void: Set[int],
) -> set[int]:
    """The indexes of the payloads with a comma that nothing explains. Those in `void` are left out.

    `absences` says, for each field that some lack, which do. `columns` are taken only as far as needed.
    """
    between = fields - 1
    spare = _commas(joined, between * len(payloads)) - between * (len(payloads) - len(void))
    spare -= sum(payloads[index].count(b",") for index in void)
    spare += sum(absent.count(True) - sum(absent[index] for index in void) for absent in absences)
    with_commas, remaining = [], iter(columns)
    while spare and (texts := next(remaining, None)) is not None:
        if within := _total(texts):
            spare -= within - sum(_each([texts[index] for index in void]))
            with_commas.append(texts)
    if not spare:
        return set()

    spares: Iterable[int] = map(sub, map(bytes.count, payloads, repeat(b",")), repeat(between))
    for absent in absences:
        spares = list(map(add, spares, absent))
    for texts in with_commas:
        spares = list(map(sub, spares, _each(texts)))
    return set(compress(count(), spares)) - void


def _commas(text: bytes, expected: int) -> int:
    # `count` looks at each byte. `replace` leaps from comma to comma, which wins where they are few.
    is_sparse = len(text) > _SPARSE_BYTES * expected
    return len(text) - len(text.replace(b",", b"")) if is_sparse else text.count(b",")


def _total(texts: Sequence[Any]) -> int:
    if isinstance(texts[0], Raw):
        return b"".join(texts).count(b",")
    text = "".join(filter(None, texts))
    return text.count(",") if "," in text else 0


def _each(texts: Sequence[Any]) -> list[int]:
    return [bytes(text).count(b",") if isinstance(text, Raw) else (text or "").count(",") for text in texts]
