"""A policy by name, by entry point or as an object, and one that misbehaves."""

import math

import pytest

import headrace
from headrace.ingest import plan_of
from headrace.ingest.options import idle_options
from headrace.scaling import Proposal
from tests.scaling.bench import Bench
from tests.scaling.support import Always
from tests.support import soon


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (info := tmp_path / "night-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: night\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[headrace.scaling_policies]\nalways = tests.scaling.support:Always\nbroken = no_such_module:Policy\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("policy", ["always", "tests.scaling.support:Always", Always, Always()])
def test_is_found_and_its_reasons_and_figures_are_kept(installed, policy):
    decision = Bench(scaling_policy=policy).run(30, until_resized=True)
    assert (decision.target, decision.reasons, decision.figures["calls"]) == (3, ("as_told",), 1)


def test_an_entry_point_that_cannot_load_is_named(installed):
    with pytest.raises(headrace.ConfigError, match="'broken' cannot be loaded: ModuleNotFoundError"):
        Bench(scaling_policy="broken")


@pytest.mark.parametrize(("wanted", "count"), [(-1, 2), (99, 5)])
def test_stays_within_the_bounds_and_shares_no_state(wanted, count):
    policy = Always(wanted)
    assert Bench(2, 5, scaling_policy=policy).run(60).target == count
    assert policy.calls == 0


WRONG = {
    "raises": lambda: 1 / 0,
    "a bare count": lambda: 3,
    "a fraction": lambda: Proposal(2.5, ("x",)),
    "no reason": lambda: Proposal(3, ()),
    "a figure in a reason": lambda: Proposal(3, ("lag 7",)),
    "not a number": lambda: Proposal(3, ("x",), figures={"x": math.nan}),
}


@pytest.mark.parametrize("answer", WRONG.values(), ids=list(WRONG))
def test_the_count_holds_while_it_fails(answer):
    class Wrong(Always):
        def propose(self, situation):
            return answer()

    decision = Bench(scaling_policy=Wrong).run(30)
    assert (decision.target, decision.reasons) == (1, ("policy_error",)) and decision.error


async def test_an_ingest_goes_on_and_logs_the_failure_once(memory, source, store, caplog):
    class Wrong(Always):
        def propose(self, situation):
            raise KeyError("night")

    ingest = headrace.Ingest(source, store.sink(), pipelines="1..2", scaling_policy=Wrong(), scale_window=3)
    async with headrace.Service([ingest]) as service:
        await soon(lambda: "policy_error" in (service.status()["events"].decision or ""))
        memory.produce("events", [b'{"id": 1}'])
        await soon(store.count)
    assert caplog.text.count("KeyError: 'night'") == 1


REFUSED = {
    "a subclass of headrace.scaling.Policy": {"scaling_policy": object()},
    "each choose a scaling policy": {"max_delay": 60, "pipeline_capacity": 1},
    "needs pipeline_capacity": {"scaling_policy": "capacity"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_wrong_options_are_refused_at_once(source, store, message):
    with pytest.raises(headrace.ConfigError, match=message):
        headrace.Ingest(source, store.sink(), **REFUSED[message])


def test_an_option_of_another_policy_is_pointed_out(source, store):
    ingest = headrace.Ingest(source, store.sink(), pipelines="1..2", scaling_policy="cost", max_delay=60)
    [sentence] = idle_options(plan_of(ingest).settings)
    assert sentence.startswith("max_delay has no effect on the cost policy")


async def test_a_promise_shorter_than_the_sink_holds_records_is_refused(source, tmp_path):
    ingest = headrace.Ingest(source, f"parquet:///{tmp_path}/lake", pipelines="1..2", max_delay=60)
    with pytest.raises(
        headrace.ConfigError, match="Raise max_delay to 65s or more, or lower commit_interval"
    ):
        async with headrace.Service([ingest]):
            pass
