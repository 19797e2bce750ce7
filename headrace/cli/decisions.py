"""`headrace decisions`."""

import argparse
import json
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from headrace_checkpoint import ConfigError, Metastore, StoredDecision


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "decisions",
        help="show when the pipelines were resized, and why",
        description="Show every resize and every change of the reason to hold, oldest first.",
    )
    parser.add_argument("metastore", metavar="METASTORE", help="the database that holds the checkpoint")
    parser.add_argument("--name", help="Only this ingest's.")
    parser.add_argument("--json", action="store_true", help="Print one object a line.")
    parser.set_defaults(command=_decisions)


def _decisions(arguments: argparse.Namespace) -> int:
    with closing(Metastore(arguments.metastore)) as metastore:
        if arguments.name:
            metastore.require(arguments.name)
        if not (names := [arguments.name] if arguments.name else metastore.ingests()):
            raise ConfigError(f"{metastore.database.label} holds no ingest. Check the URL.")
        found = [(at, name, decision) for name in names for at, decision in metastore.decisions.read(name)]
    spell = _as_json if arguments.json else _as_sentence
    for at, name, decision in sorted(found, key=lambda row: row[0]):
        print(spell(datetime.fromtimestamp(at, UTC), name, decision))
    if not found and not arguments.json:
        print("No decisions are stored. An ingest makes them with a range, such as --pipelines 1..8.")
    return 0


def _as_sentence(at: datetime, ingest: str, decision: StoredDecision) -> str:
    from headrace.scaling import explain  # Here, so that no other command pays for it.

    sentence = explain(decision.current, decision.target, decision.reasons, decision.figures)
    return f"{at:%Y-%m-%d %H:%M:%S}Z {ingest} {decision.runner}: {sentence}"


def _as_json(at: datetime, ingest: str, decision: StoredDecision) -> str:
    return json.dumps(
        {
            "at": at.isoformat(timespec="milliseconds"),
            "ingest": ingest,
            "runner": decision.runner,
            "current": decision.current,
            "target": decision.target,
            "reasons": decision.reasons,
            "figures": decision.figures,
        }
    )
