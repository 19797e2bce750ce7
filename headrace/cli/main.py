"""Choosing a command, and turning its errors into one message and an exit status."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from headrace.contracts import UserCodeError
from headrace_checkpoint import ConfigError, HeadraceError

from . import checkpoint, dead_letters, decisions, run, simulate
from .flags import Parser

FAILED, BAD_USAGE = 1, 2


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="headrace", description="Move records from a broker into your storage exactly once.")
    parser.add_argument("--version", action="version", version=f"headrace {version('headrace')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    run.add_to(commands)
    checkpoint.add_to(commands)
    dead_letters.add_to(commands)
    decisions.add_to(commands)
    simulate.add_to(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    # So that --transform finds a module beside the user. Last, so that it shadows nothing installed.
    sys.path.append(str(Path.cwd()))
    try:
        parsed = build_parser().parse_args(arguments)
        status: int = parsed.command(parsed)
    except HeadraceError as error:
        if isinstance(error, UserCodeError) and error.__cause__:
            traceback.print_exception(error.__cause__)
        print(f"headrace: {error}", file=sys.stderr)
        return BAD_USAGE if isinstance(error, ConfigError) else FAILED
    except BrokenPipeError:
        # As after `| head`. Without this, Python complains again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return FAILED
    return status
