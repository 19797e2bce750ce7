"""`request_timeout` decides how long a connector waits for a broker that accepts and never answers."""

import asyncio
import socket

import pytest

import headrace
from headrace.testing.rig import open_source


@pytest.mark.long
@pytest.mark.parametrize("scheme", ["kafka", "pulsar", "nats"])
async def test_a_raised_one_outlasts_the_default(scheme):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"{scheme}://127.0.0.1:{mute.getsockname()[1]}/orders"
        patient, usual = open_source(f"{url}?request_timeout=10m"), open_source(url)
        waiting = asyncio.create_task(patient.describe())
        for _ in range(2):
            with pytest.raises(headrace.Unavailable):
                await usual.describe()
        assert not waiting.done()
        waiting.cancel()
        await asyncio.gather(waiting, patient.close(), usual.close(), return_exceptions=True)
