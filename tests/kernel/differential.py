"""Runs the same payloads through the kernel and through the slow path, which is the definition."""

import os
import re
from dataclasses import replace
from decimal import Context

import pytest

import headrace_kernel
from headrace.contracts import Chunk, Envelope
from headrace.contracts.changes import Encoding
from headrace.contracts.columns import Column, Kind, Schema
from headrace.contracts.options import read_options
from headrace.formats import FORMAT_OPTIONS, Decoder
from headrace.schema import SCHEMA_OPTIONS, SchemaOptions, encoding
from headrace.schema.builder import RowBuilder
from headrace.schema.records import Records
from headrace.schema.store import SchemaStore
from headrace.sinks.files.arrow import Converter
from headrace.sinks.files.types import capabilities

SEED = int(os.environ.get("HEADRACE_TEST_SEED", "1"))
needs_kernel = pytest.mark.skipif(not headrace_kernel.is_active, reason=headrace_kernel.describe())

_FLOAT = re.compile(r"-?\d+(\.\d+)?(?:[eE][+-]?\d+|(?(1)|(?!)))")


@pytest.fixture
def kernel_for_every_slice(monkeypatch):
    """However many of its records are in doubt."""
    monkeypatch.setattr(encoding, "_MOST_DOUBTED_ONE_IN", 0)


class _Fixed(SchemaStore):
    def __init__(self, schema, options):
        self._schema, self.options = schema, options

    def schema(self):
        return self._schema

    def alter(self, change):
        return


class _Slow(RowBuilder):
    _fast_path = None


def column(name, to, **constraints):
    return Column(name=name, field=name, type=to, **constraints)


def comparable(value, to):
    """In JSON, 1e2 and 100.0 are spellings of one value. Every other byte counts, as does the sign of 0.0."""
    if value is None:
        return None
    if to.kind is Kind.JSON:
        return _FLOAT.sub(
            lambda found: str((exact := Context(200)).normalize(exact.create_decimal(found[0]))), value
        )
    if to.kind is Kind.STRUCT:
        return {name: comparable(value[name], its_type) for name, its_type in to.fields}
    if to.kind is Kind.MAP:
        return [(key, comparable(item, to.item)) for key, item in value]
    return [comparable(item, to.item) for item in value] if to.item else repr(value)


def _outcome(parts):
    rows, causes, skipped = [], {}, []
    for part in parts:
        batch, numbers = Converter(part.columns).merged(part)
        batch.validate(full=True)
        for number, row in zip(numbers, _rows(batch, part.columns), strict=True):
            rows.append((number, row))
        causes |= part.causes
        skipped += part.skipped
    return rows, causes, skipped


def _rows(batch, columns):
    # As numbers, since a time with a zone may lie just outside the years that Python has.
    arrays = [
        a.cast("int64") if c.type.kind is Kind.TIMESTAMP and not c.type.as_text else a
        for a, c in zip(batch.columns, columns, strict=True)
    ]
    values = [[comparable(v, c.type) for v in a.to_pylist()] for a, c in zip(arrays, columns, strict=True)]
    return zip(*values, strict=True)


def vouched_for(fields, payloads, *, headers=None, **options):
    """The payloads that the kernel vouches for once it has seen them all. Fails unless both paths agree."""
    settings = read_options([*FORMAT_OPTIONS, *SCHEMA_OPTIONS], options, of="a test")
    traits = capabilities({"partition_by": None, "nested": "struct"})
    store = _Fixed(Schema(columns=tuple(fields), ours=False), SchemaOptions(settings, traits))
    envelopes = [Envelope(b"key", None, (headers or {}).get(payload, ())) for payload in payloads]
    chunk = Chunk(
        topic="t", partition="t/0", positions=Chunk.consecutive(0, len(payloads)), payloads=payloads
    )
    records = Records([replace(chunk, messages=envelopes)])
    rows, causes, skipped = _outcome([_Slow(Decoder(settings, None), store).build(records)])
    builder = RowBuilder(Decoder(settings, None), store, lambda columns: Encoding.ARROW)
    for _ in ("as it starts", "with what it has learnt"):
        parts = list(builder.stream(builder.direct_layout(), records))
        its_rows, its_causes, its_skipped = _outcome(parts)
        for its, row in zip(its_rows, rows, strict=False):
            assert its == row, (SEED, payloads[min(its[0], row[0])])
        assert (len(its_rows), its_causes, its_skipped) == (len(rows), causes, skipped), SEED
    return [payloads[number] for part in parts if part.encoded for number in part.encoded.numbers]
