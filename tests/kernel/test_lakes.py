"""With the kernel and without it, a lake table gets the same rows and the same dead letters."""

import json
import random
from contextlib import closing

import pyarrow as pa
import pytest

import headrace_kernel
from headrace.sinks.files.arrow import Converter
from tests.kernel.differential import SEED, needs_kernel
from tests.sinks.lake.rig import Rig
from tests.support import Store
from tests.support.lakes import DeltaLake, IcebergLake

pytestmark = needs_kernel


def order(number, chance):
    return {
        "id": chance.choice([number] * 20 + [None, 2**31]),
        "x": chance.choice([0.5, None] * 10 + [0.123456789]),
        "land": chance.choice(["fr", "de", None] * 6 + [""]),
        "user": {"name": chance.choice(["a"] * 20 + [None]), "tags": ["a"] * chance.randrange(3)},
    }


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
@pytest.mark.parametrize("is_strict", [False, True], ids=["nulls inside", "NOT NULL inside"])
def test_the_same_rows(tmp_path, memory, monkeypatch, kind, is_strict):
    chance = random.Random(SEED)
    sent = [json.dumps(order(n, chance) if n % 40 else [order(n, chance)] * 2).encode() for n in range(400)]
    user = pa.struct([pa.field("name", pa.string(), not is_strict), ("tags", pa.list_(pa.string()))])
    fields = [pa.field("id", pa.int32(), False), ("x", pa.float32()), ("land", pa.string()), ("user", user)]
    parts, merged = [], Converter.merged
    monkeypatch.setattr(Converter, "merged", lambda self, part: parts.append(part) or merged(self, part))

    def outcome(is_active):
        monkeypatch.setattr(headrace_kernel, "is_active", is_active)
        (folder := tmp_path / str(is_active)).mkdir()
        lake = DeltaLake(folder / "lake") if kind == "delta" else IcebergLake.at(folder)
        for name, value in lake.environment.items():
            monkeypatch.setenv(name, value)
        lake.create(pa.schema(fields), ["land"])
        with closing(Rig(lake, memory, Store(f"sqlite:///{folder}/store.db"))) as rig:
            causes = rig.pipeline().send(*sent)
        return sorted(map(repr, lake.rows())), [cause.partition(str(tmp_path))[0] for cause in causes]

    rows, causes = outcome(True)
    assert (rows, causes) == outcome(False)
    assert len(rows) > 250
    assert any("empty partition" in cause for cause in causes) == (kind == "delta")
    assert any('"name" is null' in cause.replace("'", '"') for cause in causes) == is_strict
    encoded = sum(len(part.encoded.numbers) for part in parts if part.encoded)
    assert encoded == 0 if is_strict else encoded > 250
