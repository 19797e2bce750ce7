from headrace.pipeline.retry import Outage
from headrace_checkpoint import ThirdPartyUnavailable, Unavailable


def test_the_log_names_who_is_down_once(caplog):
    caplog.set_level("INFO")
    outage, registry = Outage("i", "the database"), ThirdPartyUnavailable("the schema registry", "HTTP 503")
    for error in (Unavailable("refused"), Unavailable("refused again"), registry, registry):
        outage.begin(error)
    outage.end()
    assert caplog.messages == [
        "i: retrying until the database is back: refused",
        "i: retrying until the schema registry is back: HTTP 503",
        "i: the schema registry is back",
    ]
