"""`tests/surface.txt` lists the names that the user docs of a release show. Each must still exist."""

import argparse
import asyncio
import dataclasses
import inspect
import json
import re
from importlib.metadata import distribution

from prometheus_client.parser import text_string_to_metric_families

import headrace
import headrace.testing
import pytest_headrace
from headrace.cli.config.options import OPTION_GROUPS
from headrace.cli.main import COMMANDS, make_parser
from headrace.ingest.plugins import source_class
from headrace.scaling import Reason
from tests.cli.support import Endpoints, append
from tests.support import soon
from tests.support.manual import ROOT

PINNED = (ROOT / "tests/surface.txt").read_text().splitlines()
# Objects whose keys are data, and not fields.
OPEN_ENDED = ("identity", "topics", "figures")


def assert_pinned(kind, found):
    pinned = {line.removeprefix(f"{kind} ") for line in PINNED if line.startswith(f"{kind} ")}
    assert pinned and not pinned - set(found), "This breaks programs that were written against a release."


def parameters(path, function):
    """Those that may be given by position have their place, too."""
    given = (p for p in inspect.signature(function).parameters.values() if p.name != "self")
    for place, parameter in enumerate(given):
        is_positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        yield f"{path}({f'{place}: ' * is_positional}{parameter.name})"


def attributes(cls):
    """Those that its constructor sets."""
    constructor = vars(cls).get("__init__")
    if not inspect.isfunction(constructor) or dataclasses.is_dataclass(cls):
        return []
    return re.findall(r"^ +self\.(\w+)[^(\n]* = ", inspect.getsource(constructor), re.MULTILINE)


def members(path, cls):
    for owner in (owner for owner in cls.__mro__ if owner.__module__.startswith("headrace")):
        yield f"{path} is a {owner.__name__}"
        for name in {*vars(owner), *inspect.get_annotations(owner), *attributes(owner)}:
            yield f"{path}.{name}"
            if inspect.isfunction(member := getattr(cls, name, None)) or inspect.ismethod(member):
                yield from parameters(path if name == "__init__" else f"{path}.{name}", member)


def names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path
        if inspect.isfunction(value):
            yield from parameters(path, value)
        elif inspect.isclass(value):
            yield from members(path, value)


def flags(parser, path):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags(command, f"{path} {name}")
        else:
            yield from (f"{path} {flag}" for flag in action.option_strings or [action.metavar])


def fields(value, path):
    if isinstance(value, list):
        return {f"{path}[]"} | {field for item in value for field in fields(item, f"{path}[]")}
    if isinstance(value, dict) and not path.endswith(OPEN_ENDED):
        return {field for key, item in value.items() for field in fields(item, f"{path}.{key}")}
    return {path}


def test_names_and_signatures():
    assert_pinned("python", [*names(headrace), *names(headrace.testing)])


def test_fixtures():
    assert_pinned("fixture", (name for name in vars(pytest_headrace) if name.startswith("headrace_")))


def test_extras_and_entry_points():
    installed = distribution("headrace")
    assert_pinned("extra", set(installed.metadata.get_all("Provides-Extra")) - {"dev"})
    assert_pinned("entry-point", (f"{each.group} {each.name}" for each in installed.entry_points))


def test_flags():
    assert_pinned(
        "flag", (flag for command in (None, *COMMANDS) for flag in flags(make_parser(command), "headrace"))
    )


def test_options():
    of_connectors = {scheme: source_class(scheme).all_options() for scheme in ("kafka", "pulsar", "nats")}
    groups = {"any": [option for group in OPTION_GROUPS.values() for option in group], **of_connectors}
    assert_pinned("option", (f"{owner} {option.name}" for owner in groups for option in groups[owner]))


def test_reasons():
    assert_pinned("reason", map(str, Reason))


def test_metrics_routes_and_logs(command):
    append("events", 1)
    run = command("run", "ndjson:///events", "sqlite:///store.db", "--metrics=0", "--log-format=json")
    endpoints = Endpoints(run)
    run.until(lambda: endpoints.metric("records_total", ingest="events"))
    families = list(text_string_to_metric_families(endpoints.get("/metrics")[1]))
    assert_pinned("metric", (f"{family.name} {family.type}" for family in families))
    labels = {
        f"{sample.name} {label}"
        for family in families
        for sample in family.samples
        for label in sample.labels
    }
    # A series with no value yet, such as an unknown lag, shows no labels.
    assert_pinned("label", (each for each in labels if not each.endswith(" ingest")))
    routes = {path: json.loads(endpoints.get(path)[1]) for path in ("/healthz", "/readyz")}
    assert_pinned("route", (field for path, body in routes.items() for field in fields(body, path)))
    assert_pinned("log", (key for line in run.drain().output.splitlines() for key in json.loads(line)))


async def test_json_fields(cli, memory, source, store, tmp_path):
    found = set()

    async def show(name, *arguments):
        objects = (await asyncio.to_thread(cli, *name.split(), *arguments, "--json")).objects
        found.update(field for each in objects for field in fields(each, name))
        return objects

    memory.produce("events", [b"not JSON", b"\xff"], keys=[b"text", b"\xff"])
    await show("check", source, store.sink())
    async with headrace.Service([headrace.Ingest(source, store.sink(), pipelines=(1, 2))]):
        with store.metastore() as metastore:
            await soon(
                lambda: (
                    metastore.decisions.read("events")
                    and metastore.heartbeats.fresh("events")
                    and metastore.dead_letters.tally("events")[0] == 2
                )
            )
        await show("status", store.url)
    for name in ("decisions", "checkpoint show", "dead-letters list"):
        await show(name, store.url)
    ingest = (store.url, "--name=events", "--source", source)
    await show("dead-letters replay", *ingest)
    await show("checkpoint reset", *ingest, "--to=latest", "--yes")
    await show("checkpoint delete", *ingest, "--yes")
    (tmp_path / "trace.csv").write_text("seconds,records_per_s\n0,100\n10,100\n")
    await show("simulate", "trace.csv")
    assert_pinned("json", found)
