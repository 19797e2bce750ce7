import pytest

from tests.sinks.parquet.rig import Rig


@pytest.fixture
def rig(tmp_path, memory):
    rig = Rig(tmp_path / "orders", memory)
    yield rig
    rig.close()
