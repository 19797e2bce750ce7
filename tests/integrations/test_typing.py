"""What a type checker knows of the options and of a batch."""

import inspect
import subprocess
import sys

import pytest

import headrace
from headrace.cli.config.options import COMMON_OPTIONS
from headrace.ingest.keywords import ConsumeOptions, Options
from headrace.ingest.plugins import source_class
from tests.support.manual import ROOT

PROGRAM = """
from dataclasses import dataclass
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
import headrace

@dataclass
class Order:
    cents: int

async def bill(batch: headrace.Batch[Order], session: AsyncSession) -> None:
    records: list[headrace.Record[Order]] = batch
    print(records[0].value.cents, batch[0].value.cnts)

async def main() -> None:
    engine = create_async_engine("")
    await headrace.consume("", bill, name="billing", metastore=engine, model=Order, on_error="dead_letter")
    await headrace.consume("", bill, name="billing", metastore=engine, on_eror="dead_letter")
"""


def test_the_keywords_are_the_declared_options():
    of_sources = (o for scheme in ("kafka", "pulsar", "nats") for o in source_class(scheme).all_options())
    declared = {option.name for option in (*COMMON_OPTIONS, *of_sources)}
    named = inspect.signature(headrace.Ingest).parameters.keys() - {"source", "sink", "options"}
    assert {*Options.__annotations__, *named} == declared, "update headrace/ingest/keywords.py"
    assert {*ConsumeOptions.__annotations__, "name", "metastore"} == declared


@pytest.mark.long
def test_a_misspelt_option_or_field_is_caught(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        f"--cache-dir={tmp_path}",
        tmp_path / "program.py",
    ]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    first, second = (line for line in said.splitlines() if ": error:" in line)
    assert '"cnts"' in first and '"on_eror"' in second
