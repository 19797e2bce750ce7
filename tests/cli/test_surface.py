"""The public surface is `tests/surface.txt`. What is in it is supported for good."""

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
from headrace.cli.main import COMMANDS, _parser
from headrace.cli.options import OPTION_GROUPS
from headrace.pipeline.connectors import source_class
from headrace.scaling import Reason
from tests.cli.support import Endpoints, append
from tests.manual import ROOT
from tests.support import soon

PINNED = (ROOT / "tests/surface.txt").read_text().splitlines()
# For Headrace's own use and its own tests, on classes that are public for their other members.
PRIVATE = {
    "Checkpoint": "accepts apply continues",
    "Chunk": "dead_letter",
    "Kafka": "committed groups members",
    "Nats": "api",
    "Pulsar": "producer skip_backlog subscriptions trim unload",
    "Server": "fetch",
    "Transaction": "__init__",
}
# Its users need no more than they do of a real one.
OF_MEMORY_BROKER = {*dir(headrace.testing.Broker), "delete_records"}
# Objects whose keys are data, and not fields.
OPEN_ENDED = ("identity", "topics", "figures")


def assert_pinned(kind, found):
    pinned = {line.removeprefix(f"{kind} ") for line in PINNED if line.startswith(f"{kind} ")}
    found = set(found)
    assert not pinned - found, "This breaks programs that were written against a release."
    assert not (new := found - pinned), "Make these private, or pin them:\n" + "\n".join(
        f"{kind} {line}" for line in sorted(new)
    )


def signature(function):
    def bare(parameter):
        default = parameter.default
        is_plain = default is parameter.empty or isinstance(default, str | int | float | tuple | None)
        return parameter.replace(annotation=parameter.empty, default=default if is_plain else ...)

    parameters = inspect.signature(function).parameters.values()
    shown = inspect.Signature([bare(p) for p in parameters if p.name != "self" and p.name[0] != "_"])
    return str(shown).replace("Ellipsis", "...") + " async" * inspect.iscoroutinefunction(function)


def is_private(cls, name):
    if cls is headrace.testing.MemoryBroker and name not in OF_MEMORY_BROKER:
        return True
    return name in PRIVATE.get(cls.__name__, "").split()


def attributes(cls):
    """Those that its constructor sets."""
    constructor = vars(cls).get("__init__")
    if not inspect.isfunction(constructor) or dataclasses.is_dataclass(cls):
        return []
    return re.findall(r"^ +self\.(\w+)[^(\n]* = ", inspect.getsource(constructor), re.MULTILINE)


def members(cls, public):
    """Inherited ones are pinned where they are defined, if that is public too."""
    for owner in cls.__mro__:
        if owner is cls or (owner not in public and owner.__module__.startswith("headrace")):
            for name in {*vars(owner), *inspect.get_annotations(owner), *attributes(owner)}:
                member = getattr(cls, name, None)
                if not name.startswith(("_", "test_")) and not is_private(cls, name):
                    is_method = inspect.isroutine(member) and not is_field(cls, name)
                    abstract = " abstract" * (name in getattr(cls, "__abstractmethods__", ()))
                    yield f"{name}{signature(member)}{abstract}" if is_method else name


def is_field(cls, name):
    return dataclasses.is_dataclass(cls) and name in {field.name for field in dataclasses.fields(cls)}


def names(module):
    public = [getattr(module, name) for name in module.__all__]
    for name, value in zip(module.__all__, public, strict=True):
        path = f"{module.__name__}.{name}"
        if inspect.isfunction(value):
            yield path + signature(value)
        elif inspect.isclass(value) and value.__module__.startswith("headrace"):
            made = value.__new__ if issubclass(value, tuple) else value.__init__
            yield path + (
                signature(value) if inspect.isfunction(made) and not is_private(value, "__init__") else ""
            )
            yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:] if base in public)
            yield from (f"{path}.{member}" for member in members(value, public))
        else:
            yield path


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
        "flag", (flag for command in (None, *COMMANDS) for flag in flags(_parser(command), "headrace"))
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
