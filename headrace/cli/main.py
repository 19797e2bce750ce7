"""Choosing a command, and turning its errors into one message and an exit status."""

import argparse
import gc
import os
import re
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from headrace.contracts import UserCodeError
from headrace_checkpoint import HeadraceError

from .config.flags import FAILED, Parser, exit_status
from .output import paragraph

# Each has a module of its name, which is imported only when it is the one asked for.
COMMANDS = {
    "run": "move records from a source to a sink",
    "check": "try the arguments of run, and change nothing",
    "peek": "show records, or the rows that they would make, and leave no trace",
    "status": "show what the ingests are doing",
    "checkpoint": "show, move or delete what an ingest counts as published",
    "dead-letters": "look at the records that were refused, or try them again",
    "compact": "merge the small files of a Delta Lake or Iceberg table",
    "migrate": "bring a metastore to this version's format",
    "decisions": "show when the pipelines were resized, and why",
    "simulate": "see how the pipelines would follow a load",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # Here, since it would slow down --help.

        import headrace_kernel

        print(f"headrace {version('headrace')} ({headrace_kernel.describe()})")
        parser.exit()


def make_parser(command: str | None) -> argparse.ArgumentParser:
    parser = Parser(prog="headrace", description="Move records from a broker into your storage exactly once.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    if command in COMMANDS:
        import_module(f".commands.{command.replace('-', '_')}", __package__).add_to(commands)
    else:
        for name, purpose in COMMANDS.items():
            commands.add_parser(name, help=purpose)
    return parser


def _with_times_joined(arguments: Sequence[str]) -> list[str]:
    """In `--start -1h`, argparse would take the value for a flag."""
    joined: list[str] = []
    for word in arguments:
        if joined and joined[-1] in ("--start", "--end") and re.match(r"-[\d.]", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # So the process is ours.
        arguments = sys.argv[1:]
        gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    # So that --transform finds a module beside the user. Last, so that it shadows nothing installed.
    sys.path.append(str(Path.cwd()))
    try:
        parsed = make_parser(next(iter(arguments), None)).parse_args(_with_times_joined(arguments))
        status: int = parsed.command(parsed)
    except HeadraceError as error:
        if isinstance(error, UserCodeError) and error.__cause__:
            traceback.print_exception(error.__cause__)
        print(paragraph(f"headrace: {error}"), file=sys.stderr)
        return exit_status(error)
    except BrokenPipeError:
        # As after `| head`. Without this, Python complains again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return FAILED
    return status
