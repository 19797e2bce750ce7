import pytest

from tests.sinks.lake.rig import Rig
from tests.support.lakes import DeltaLake, IcebergLake


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, tmp_path, monkeypatch):
    lake = DeltaLake(tmp_path / "lake") if request.param == "delta" else IcebergLake.at(tmp_path)
    for name, value in lake.environment.items():
        monkeypatch.setenv(name, value)
    return lake


@pytest.fixture
def rig(lake, memory, store):
    rig = Rig(lake, memory, store)
    yield rig
    rig.close()
