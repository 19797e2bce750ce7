"""With the kernel and without it, a folder gets the same files and the same dead letters."""

import json
import random
from contextlib import closing

import pyarrow.parquet as pq
import pytest

import headrace_kernel
from headrace.sinks.files.arrow import Converter
from tests.kernel.differential import SEED, needs_kernel
from tests.sinks.parquet.rig import Rig

pytestmark = needs_kernel


def order(number, chance):
    return {
        "id": number,
        "at": f"2026-01-3{chance.randrange(2)}T23:30:00-02:00",
        "land": chance.choice(["fr", "de", None, "a/b"] * 9 + ["x" * 300]),
        "user": {"tier": chance.choice([1, 2, None]), "tags": ["a"] * chance.randrange(3)},
    }


@pytest.mark.parametrize("nested", ["json", "struct"])
@pytest.mark.parametrize("by", [None, "date(at),land", "user.tier"])
def test_the_same_files(tmp_path, memory, monkeypatch, by, nested):
    chance = random.Random(SEED)
    first = [order(number, chance) for number in range(50)]
    later = [
        json.dumps(order(n, chance) if n % 40 else [order(n, chance)] * 2).encode() for n in range(50, 500)
    ]
    later = [payload[:-1] if chance.random() < 0.1 else payload for payload in later]
    encoded, merged = [], Converter.merged
    monkeypatch.setattr(Converter, "merged", lambda self, part: encoded.append(part) or merged(self, part))

    def outcome(is_active):
        monkeypatch.setattr(headrace_kernel, "is_active", is_active)
        with closing(Rig(tmp_path / str(is_active), memory)) as rig:
            columns = {"columns": "id:integer,at:timestamp,land:text", "nested": nested}
            rig.pipeline(partition_by=by, **columns).send(*first)
            old = rig.files()
            causes = rig.pipeline("two", partition_by=by, new_fields="reject", **columns).send(*later)
            files = {
                f.parent.relative_to(rig.folder): pq.ParquetFile(f).read()
                for f in rig.files()
                if f not in old
            }
            return files, [cause.partition(str(tmp_path))[0] for cause in causes]

    assert outcome(True) == outcome(False)
    assert sum(len(part.encoded.numbers) for part in encoded if part.encoded) > 300
