import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from headrace import Unavailable
from headrace_nats.connection import Connection, Link


@pytest.mark.parametrize("connects", [True, False])
async def test_a_cancellation_that_the_client_swallows_still_ends_the_task(monkeypatch, connects):
    connecting = asyncio.Event()

    async def swallow(*arguments):
        connecting.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        if not connects:
            raise Unavailable("refused")

    monkeypatch.setattr(Connection, "open", swallow)
    task = asyncio.create_task(
        Link(SimpleNamespace(address="nowhere", api_prefix="$JS.API", timeout_s=4), "name").connection()
    )
    await connecting.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
