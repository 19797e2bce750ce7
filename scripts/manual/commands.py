"""The reference of commands, from their parsers."""

import argparse
from collections.abc import Iterator

from headrace.cli.config.options import OPTION_GROUPS, SINK, SOURCE
from headrace.cli.main import COMMANDS, make_parser
from headrace.contracts.source import END, START

from .markdown import plain, table

INTRODUCTION = """\
# Commands

The exit status is 0 when done or drained, 1 after a failure, and 2 for bad usage or config.
METASTORE is the database's URL, or the sink's, such as `parquet:///orders`.
The commands that take it share these flags:
"""
_OPTIONS = {
    option.name for group in (*OPTION_GROUPS.values(), (START, END, SOURCE, SINK)) for option in group
}
_SELECTION = ("metastore_file", "config", "name", "json")


def page() -> str:
    parsers = {
        name: found for command in COMMANDS for name, *found in _leaves(make_parser(command), "headrace")
    }
    shared = _flags([each for each in parsers["headrace status"][0]._actions if each.dest in _SELECTION])
    sections = [_section(name, parser, purpose) for name, (parser, purpose) in parsers.items()]
    return "\n".join([INTRODUCTION, shared, *sections])


def _leaves(
    parser: argparse.ArgumentParser, name: str, purpose: str = ""
) -> Iterator[tuple[str, argparse.ArgumentParser, str]]:
    group = next((each for each in parser._actions if isinstance(each, argparse._SubParsersAction)), None)
    if group is None:
        yield name, parser, purpose
        return
    purposes = COMMANDS | {each.dest: each.help or "" for each in group._choices_actions}
    for word, child in group.choices.items():
        yield from _leaves(child, f"{name} {word}", purposes[word])


def _section(name: str, parser: argparse.ArgumentParser, purpose: str) -> str:
    positionals = [each for each in parser._actions if not each.option_strings]
    usage = " ".join([name, *(str(each.metavar or each.dest.upper()) for each in positionals)])
    flags = [each for each in parser._actions if each.option_strings and each.dest != "help"]
    if "METASTORE" in usage:
        flags = [each for each in flags if each.dest not in _SELECTION]
    options = [each for each in flags if each.dest.removesuffix("_file") in _OPTIONS or each.dest in _OPTIONS]
    text = plain(parser.description or f"{purpose[0].upper()}{purpose[1:]}.")
    # A few, such as --source, are described in the command's own words.
    if len(options) > len(_SELECTION):
        flags = [each for each in flags if each not in options]
        text += " It also takes [options](options.md) as flags."
    return f"## {name}\n\n`{usage}`\n\n{text}\n" + (f"\n{_flags(flags)}" if flags else "")


def _flags(actions: list[argparse.Action]) -> str:
    rows = [(f"`{each.option_strings[0]}`", plain((each.help or "").replace("%%", "%"))) for each in actions]
    return table(("flag", "meaning"), rows)
