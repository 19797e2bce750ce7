"""A handler that is named in the config file, under each command."""

import json
import sys

import pytest

from tests.support import Store, operate, send

APP = """
from dataclasses import dataclass
from sqlalchemy import text

@dataclass
class Event:
    id: int

async def keep(batch, session):
    for record in batch:
        await session.execute(text("INSERT INTO events VALUES (:id)"), {"id": record.value.id})
"""


@pytest.fixture
def config(memory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "named_app.py").write_text(APP)
    (tmp_path / "headrace.toml").write_text(
        f"""executor = "tasks"
        [ingests.events]
        source = "{memory.url(memory.create_topic("events"))}"
        sink = "named_app:keep"
        metastore = "sqlite+aiosqlite:///shop.db"
        model = "named_app:Event"
        retry = {{ on = ["TimeoutError", "socket:gaierror"], attempts = 2 }}
        """
    )
    yield "--config=headrace.toml"
    sys.modules.pop("named_app", None)


async def test_every_command_works_for_it(config, memory, capsys):
    (shop := Store("sqlite:///shop.db")).execute("CREATE TABLE events (id INTEGER UNIQUE)")
    send(memory, [1, 2, 1, 3])
    await operate("check", config)
    await operate("run", config, "--until-caught-up", status=1)
    assert "dead-letters add --config" in " ".join(capsys.readouterr().err.split())
    await operate("dead-letters", "add", config, "--partition=events-0", "--position=2", "--yes")
    await operate("run", config, "--until-caught-up")
    assert shop.count() == 3

    shop.execute("DELETE FROM events WHERE id = 1")
    capsys.readouterr()
    await operate("dead-letters", "replay", config, "--json")
    assert (json.loads(capsys.readouterr().out)["cleared"], shop.count()) == (1, 3)
    await operate("status", config)
    await operate("checkpoint", "reset", config, "--to=earliest", "--yes")
    assert shop.checkpoint().positions == {}


async def test_a_name_that_is_no_function_is_a_usage_error(config, memory, capsys):
    await operate(
        "run", memory.url("events"), "json:nothing", "--name=x", "--metastore=sqlite:///a.db", status=2
    )
    assert "json has none named 'nothing'" in capsys.readouterr().err
