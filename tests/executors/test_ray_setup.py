"""What the `ray` executor decides before Ray is involved. Nothing here starts or joins it."""

import asyncio
import importlib
import importlib.util
import socket
import sys
import traceback

import pytest

import headrace
from headrace.cli import main
from headrace.executors.base import Placement
from headrace.executors.ray.modules import Importer, own_modules
from headrace.ingest import plan_of
from headrace.runtime.pool import PipelinePool
from headrace.testing.servers import ServerUnavailable
from integration_tests.executors.cluster import require_isolation

POSTGRES = "postgresql://app@127.0.0.1:1/shop"
LOCAL = {
    "a SQLite table": ("sqlite:///shop.db", None, "a SQLite database"),
    "a folder": ("parquet:///out", None, "a local folder"),
    "a folder with a shared metastore": ("parquet:///out", POSTGRES, "a local folder"),
    "S3 with a SQLite metastore": ("s3://bucket/out", "sqlite:///shop.db", "a SQLite database"),
}


@pytest.fixture(autouse=True)
def without_ray(monkeypatch, tmp_path):
    """Ray calls out by itself, so a refusal that fails must not get as far as that."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("headrace.executors.ray.connect", lambda address: pytest.fail(f"joins {address}"))


@pytest.fixture
def source(memory):
    return memory.url(memory.create_topic("events"))


@pytest.mark.parametrize("verb", ["run", "check"])
@pytest.mark.parametrize(("sink", "metastore", "part"), LOCAL.values(), ids=list(LOCAL))
def test_the_command_refuses_what_is_on_one_machine(verb, sink, metastore, part, source, capsys, tmp_path):
    more = [f"--metastore={metastore}"] if metastore else []
    assert main([verb, source, sink, "--executor=ray", *more]) == 2
    assert f"cannot run on Ray: {part} is on one machine" in " ".join(capsys.readouterr().err.split())
    assert list(tmp_path.iterdir()) == []


async def test_a_service_refuses_it_at_once_and_when_it_is_added(source, monkeypatch):
    ingest = headrace.Ingest(source, print, name="billing", metastore="sqlite:///shop.db")
    with pytest.raises(headrace.ConfigError, match="billing cannot run on Ray: a SQLite database"):
        headrace.Service([ingest], executor="ray")
    monkeypatch.setattr("headrace.executors.ray.connect", lambda _: asyncio.sleep(0))
    async with headrace.Service(executor="ray") as service:
        with pytest.raises(headrace.ConfigError, match="billing cannot run on Ray"):
            await service.add(ingest)


@pytest.mark.parametrize("place", ["flag", "variable", "file"])
def test_the_address_comes_from_where_any_option_does(place, source, monkeypatch, tmp_path):
    joined = []

    async def connect(address):
        joined.append(address)
        raise headrace.Unavailable("no cluster")

    monkeypatch.setattr("headrace.executors.ray.connect", connect)
    if place == "variable":
        monkeypatch.setenv("HEADRACE_RAY_ADDRESS", "head:6379")
    top = 'executor = "ray"\n' + 'ray_address = "head:6379"\n' * (place == "file")
    (tmp_path / "h.toml").write_text(f'{top}[ingests.a]\nsource = "{source}"\nsink = "{POSTGRES}"')
    assert main(["run", "--config=h.toml", *["--ray-address=head:6379"] * (place == "flag")]) == 1
    assert joined == ["head:6379"]


def test_an_address_for_another_executor_is_a_mistake():
    with pytest.raises(headrace.ConfigError, match="ray_address is set, but the executor is tasks"):
        headrace.Service(ray_address="head:6379")


def test_a_missing_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(headrace.ConfigError, match=r"pip install 'headrace\[ray\]'"):
        headrace.Service(executor="ray")


def test_the_users_modules_travel_and_installed_ones_do_not(tmp_path, monkeypatch):
    (tmp_path / "mall/shop").mkdir(parents=True)
    (tmp_path / "mall/shop/__init__.py").write_text("from .prices import fail")
    (tmp_path / "mall/shop/prices.py").write_bytes(
        b"# coding: latin-1\ndef fail():\n    raise KeyError('\xe9')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("mall.shop")
    modules = own_modules()
    assert {"json", "pytest", "headrace", "headrace_checkpoint", "__main__"}.isdisjoint(modules)

    names = ("mall", "mall.shop", "mall.shop.prices")
    for name in names:
        del sys.modules[name]
    (tmp_path / "mall").rename(tmp_path / "gone")
    monkeypatch.setattr(sys, "meta_path", [Importer(modules), *sys.meta_path])
    with pytest.raises(KeyError, match="é") as raised:
        importlib.import_module("mall.shop").fail()
    assert "raise KeyError" in "".join(traceback.format_exception(raised.value))
    for name in names:
        del sys.modules[name]


async def test_one_that_waits_is_not_silent_and_goes_before_a_newer_one(source):
    async def execute(assignment, drain, report):
        await drain.wait()

    plan = plan_of(headrace.Ingest(source, POSTGRES))
    fleet = PipelinePool(plan, "runner", execute, evict=lambda _: asyncio.sleep(0), on_change=lambda: None)
    fleet.resize(3)
    waiting, late, newest = fleet.members
    await asyncio.sleep(0)
    for member in fleet.members:
        member.hear(Placement.WAITING)
    fleet.pass_time(3600)
    late.hear(Placement.PLACED)
    newest.hear(Placement.PLACED)
    fleet.pass_time(30)
    fleet.resize(2)
    await waiting.task
    assert fleet.running == [late, newest] and not (late.killed_because or newest.killed_because)
    fleet.pass_time(3600)
    assert late.killed_because
    await fleet.abandon()


def test_the_cluster_fixture_refuses_a_machine_with_a_network(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(ServerUnavailable, match="make test-ray"):
        require_isolation()
