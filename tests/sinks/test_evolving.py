"""Types that change, in SQLite and in Parquet."""

import pytest

from tests.sinks.evolving import *  # noqa: F403
from tests.sinks.evolving import Route


@pytest.fixture(params=["sqlite", "parquet"])
def route(request, memory, store, tmp_path):
    return (
        Route(memory, store=store) if request.param == "sqlite" else Route(memory, folder=tmp_path / "lake")
    )
