import asyncio

from headrace.pipeline.retry import Backoff, Outage, Step
from headrace_checkpoint import ThirdPartyUnavailable, Unavailable


def test_the_log_names_who_is_down_once(caplog):
    caplog.set_level("INFO")
    outage, registry = Outage("i", "the database"), ThirdPartyUnavailable("the schema registry", "HTTP 503")
    for error in (Unavailable("refused"), Unavailable("refused again"), registry, registry):
        outage.begin(error, Step.PUBLISH)
    outage.end(Step.READ)
    assert outage.describe().startswith("waiting for the schema registry")
    outage.end(Step.PUBLISH)
    assert caplog.messages == [
        "i: retrying until the database is back: refused",
        "i: retrying until the schema registry is back: HTTP 503",
        "i: the schema registry is back",
    ]


async def test_a_drain_cuts_a_long_back_off_short(monkeypatch):
    monkeypatch.setattr(Backoff, "next_s", lambda backoff: 3600)
    outage = Outage("events", "the database")
    waiting = asyncio.create_task(outage.wait(Unavailable("it is down"), Step.READ))
    await asyncio.sleep(0)
    assert not waiting.done()
    outage.hurry()
    await asyncio.wait_for(waiting, 60)
