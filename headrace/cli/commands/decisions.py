"""`headrace decisions`."""

import argparse
from datetime import UTC, datetime
from typing import Any

from headrace.cli.output import emit, timestamp
from headrace.scaling import explain
from headrace_checkpoint import StoredDecision

from .selection import add_selection, each_ingest, select


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "decisions",
        description="Show every resize and every change of the reason to hold, oldest first.",
    )
    add_selection(parser)
    parser.set_defaults(command=_decisions)


def _decisions(arguments: argparse.Namespace) -> int:
    found = False
    for name, metastore in each_ingest(select(arguments)):
        for at, decision in metastore.decisions.read(name):
            found = True
            emit(_as_object(at, name, decision), [_as_sentence(at, name, decision)], as_json=arguments.json)
    if not found and not arguments.json:
        print("No decisions are stored. An ingest makes them with a range, such as --pipelines 1..8.")
    return 0


def _as_sentence(at: float, ingest: str, decision: StoredDecision) -> str:
    sentence = explain(decision.current, decision.target, decision.reasons, decision.figures)
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z {ingest} {decision.runner}: {sentence}"


def _as_object(at: float, ingest: str, decision: StoredDecision) -> dict[str, Any]:
    return {
        "at": timestamp(at, "milliseconds"),
        "ingest": ingest,
        "runner": decision.runner,
        "current": decision.current,
        "target": decision.target,
        "reasons": decision.reasons,
        "figures": decision.figures,
    }
