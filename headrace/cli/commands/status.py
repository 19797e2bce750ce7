"""`headrace status`."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.cli.config.settings import Config
from headrace.cli.output import clock, emit, many, paragraph, table, timestamp
from headrace.monitoring.overview import overview
from headrace_checkpoint import HEARTBEAT_INTERVAL_S, ConfigError, HeadraceError

from .selection import add_selection, each_with_settings, select
from .stopped_lag import StoppedLag

_MOST_PARTITIONS_SHOWN = _MOST_ROUTES_SHOWN = 24
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "status",
        description="Show each ingest's runners, rate, lag and dead letters, from the metastore. Given the "
        "source of an ingest that has no runner, it asks the broker for the lag, and changes nothing there.",
    )
    add_selection(parser)
    parser.add_argument(
        "--source", help="The source's URL, for the lag of a stopped ingest. --config has it."
    )
    parser.add_argument("--source-file", metavar="FILE", help="A file that holds that URL.")
    parser.add_argument("--watch", action="store_true", help="Show it again every 2 s, until Ctrl-C.")
    parser.set_defaults(command=_status)


def _status(arguments: argparse.Namespace) -> int:
    config = select(arguments)
    if arguments.source is not None or arguments.source_file is not None:
        config.ingests[0].source()  # A mistake in what was just typed is an error, and no mere note.
    if not arguments.watch:
        _show(config, as_json=arguments.json)
        return 0
    with suppress(KeyboardInterrupt):
        _watch(config, as_json=arguments.json)
    return 0


def _watch(config: Config, *, as_json: bool) -> None:
    is_first = True
    while True:
        if sys.stdout.isatty() and not as_json:
            print(_CLEAR_SCREEN, end="")
        try:
            _show(config, as_json=as_json)
        except HeadraceError as error:
            # An outage is just when one watches, but a mistyped URL is not worth waiting for.
            if is_first and isinstance(error, ConfigError) and len(config.ingests) == 1:
                raise
            print(paragraph(f"headrace: {error}"), file=sys.stderr)
        is_first = False
        time.sleep(HEARTBEAT_INTERVAL_S)


def _show(config: Config, *, as_json: bool) -> None:
    stopped = StoppedLag()
    for name, metastore, settings in each_with_settings(config):
        fields = {"at": timestamp(time.time()), **overview(metastore, name)}
        fields |= stopped.fields(fields, metastore, settings)
        emit(fields, _lines(fields), as_json=as_json)


def _lines(fields: dict[str, Any]) -> Iterator[str]:
    parts = [fields["state"], *fields["problems"]]
    if fields["runners"]:
        parts += [f"{fields['records_per_s']:,.0f} records/s", f"lag {_count(fields['lag'])}"]
    elif fields["lag"] is not None:
        parts.append(f"lag {'at least ' * fields['lag_is_lower_bound']}{fields['lag']:,}")
    if fields["record_age_s"]:
        parts.append(f"records {clock(fields['record_age_s'])} old")
    parts += [
        f"last publish {_ago(fields['last_publish_age_s'])}",
        many(fields["dead_letters"], "dead letter"),
    ]
    if fields["tombstones"]:
        parts.append(many(fields["tombstones"], "tombstone"))
    yield f"{fields['ingest']}: {', '.join(parts)}"
    yield from (f"  {kind}: {text}" for kind, text in fields["problems"].items())
    if stages := fields["uncommitted_stages"]:
        age = clock(fields["uncommitted_age_s"])
        yield f"  published but not yet visible: {many(stages, 'stage')}, for {age}"
    if fields["error"]:
        yield from (f"  {line}" for line in fields["error"].split("\n"))
    if fields["no_lag_because"]:
        yield from (f"  {line}" for line in f"lag unknown: {fields['no_lag_because']}".split("\n"))
    if fields["subscription"]:
        yield f"  subscription {fields['subscription']}"
    for runner in fields["runners"]:
        pipelines = ", ".join(f"{count} {state}" for state, count in runner["pipelines"].items() if count)
        where = f"{runner['host']} pid {runner['pid']}"
        yield f"  runner {runner['runner']} on {where}: {runner['state']}; pipelines: {pipelines or 'none'}"
        if runner["decision"]:
            yield f"    last decision: {runner['decision']}"
    yield from _partition_lines(fields["partitions"])
    yield from _route_lines(fields["routes"])


def _route_lines(routes: list[dict[str, Any]]) -> Iterator[str]:
    rows = [(each["name"], json.dumps(each["values"])[1:-1]) for each in routes[:_MOST_ROUTES_SHOWN]]
    if rows:
        yield from table([("ROUTE", "FOR"), *rows])
    if more := len(routes) - len(rows):
        yield f"  and {more:,} more; --json lists them all"


def _partition_lines(partitions: list[dict[str, Any]]) -> Iterator[str]:
    shown = partitions
    if len(partitions) > _MOST_PARTITIONS_SHOWN:
        shown = sorted(partitions, key=lambda each: -(each["lag"] or 0))[:_MOST_PARTITIONS_SHOWN]
    rows = [
        (each["partition"], each["position"] or "-", _count(each["lag"]), _ago(each["last_publish_age_s"]))
        for each in shown
    ]
    if rows:
        yield from table([("PARTITION", "POSITION", "LAG", "LAST PUBLISH"), *rows])
    if more := len(partitions) - len(shown):
        yield f"  and {more:,} more, with no greater lag; --json lists them all"


def _count(lag: int | None) -> str:
    return "unknown" if lag is None else f"{lag:,}"


def _ago(age_s: float | None) -> str:
    return "never" if age_s is None else f"{clock(age_s)} ago"
