"""`headrace check`."""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import headrace_kernel
from headrace.admin.check import Findings, inspect
from headrace.cli.config.flags import exit_status
from headrace.cli.config.settings import enter_config, load
from headrace.cli.console import LOG_LEVEL, Console
from headrace.cli.output import emit, many, table
from headrace.executors.choice import ExecutorSetup
from headrace.ingest import plan_of

from .run import add_arguments, runner_settings

_MOST_CAUSES_SHOWN = 5


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        usage="headrace check SOURCE SINK [flags]\n       headrace check --config FILE [flags]",
        description="Take the arguments of `headrace run`, connect to both ends, decode a sample and show "
        "the columns that it would make. Nothing is changed at either end.",
    )
    parser.add_argument("--json", action="store_true", help="Print one JSON object a line.")
    add_arguments(parser)
    parser.set_defaults(command=_check)


def _check(arguments: argparse.Namespace) -> int:
    config = load(arguments, enter_config(arguments, unless="source"))
    runner = runner_settings(config)
    site = ExecutorSetup(runner["executor"], runner["ray_address"])
    plans = list(map(plan_of, config.to_ingests()))
    for plan in plans:
        site.check(plan)
    console, status = Console(config.runner.read(LOG_LEVEL)), 0
    with console.installed():
        asyncio.run(site.connect())
        for settings, plan in zip(config.ingests, plans, strict=True):
            console.quieten(settings.connector().client_loggers)
            findings = asyncio.run(inspect(plan))
            fields = _fields(plan.name, str(plan.url), plan.sink.label, findings)
            emit(fields, _lines(fields), as_json=arguments.json)
            status = max(status, exit_status(findings.error) if findings.error else 0)
    if status:
        print("headrace: the check failed. Nothing was changed.", file=sys.stderr)
    return status


def _fields(name: str, source: str, destination: str, findings: Findings) -> dict[str, Any]:
    return {
        "ingest": name,
        "ok": findings.error is None,
        "error": findings.error and str(findings.error),
        "source": source,
        "destination": destination,
        "kernel": headrace_kernel.is_active,
        "partitions": findings.partitions,
        "has_checkpoint": findings.has_checkpoint,
        "ranges": [asdict(each) for each in findings.ranges],
        "warnings": findings.warnings,
        "sampled": findings.sampled,
        "no_sample_because": findings.no_sample_because,
        "rejected": [asdict(rejected) for rejected in findings.rejected],
        "columns": [asdict(column) for column in findings.columns],
        "blind_spots": findings.blind_spots,
    }


def _lines(fields: dict[str, Any]) -> Iterator[str]:
    yield f"{fields['ingest']}: {'ok' if fields['ok'] else 'FAILED'}"
    partitions = "" if fields["partitions"] is None else f", {many(fields['partitions'], 'partition')}"
    yield f"  from {fields['source']}{partitions}"
    yield f"  to {fields['destination']}"
    yield f"  runs on {'the ' * fields['kernel']}{headrace_kernel.describe()}"
    if fields["has_checkpoint"] is not None:
        yield "  resumes from its checkpoint" if fields["has_checkpoint"] else "  has no checkpoint yet"
    for each in fields["ranges"]:
        after = f"after {each['after']}" if each["after"] else "from its beginning"
        yield f"  reads {each['partition']} {after} through {each['through']}"
    for sentence in fields["warnings"]:
        yield f"  warning: {sentence}"
    if fields["no_sample_because"]:
        yield f"  no sample: {fields['no_sample_because']}"
    elif fields["sampled"]:
        letters = many(len(fields["rejected"]), "dead letter")
        yield f"  a sample of {many(fields['sampled'], 'record')} would give {letters}"
    for rejected in fields["rejected"][:_MOST_CAUSES_SHOWN]:
        yield f"    {rejected['partition']} {rejected['position']}: {rejected['cause']}"
    if fields["columns"]:
        rows = [(c["name"], c["type"], "" if c["exists"] else "to be made") for c in fields["columns"]]
        yield from table([("COLUMN", "TYPE", ""), *rows])
    for sentence in fields["blind_spots"]:
        yield f"  cannot detect: {sentence}"
    if fields["error"]:
        yield from (f"  {line}" for line in fields["error"].split("\n"))
