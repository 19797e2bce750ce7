"""Every command in the manual, each in a shop of its own."""

import importlib.util
import json
import re
import subprocess
import tomllib

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from integration_tests.manual.shop import AVRO, ORDERS, as_avro, as_protobuf, fill
from tests.support.manual import ROOT, examples
from tests.support.transcripts import TRANSCRIBED

# Their examples need Ray or a container engine, so `make test-ray` and `make test-containers` run them.
# Those of the last need records of certain days, which `tests/runtime/test_ranges.py` has.
ELSEWHERE = ("docs/guides/cluster.md", "docs/guides/deploying.md", "docs/guides/backfills.md")
ELSEWHERE += ("docs/guides/replicate-a-database.md",)  # In `test_replica.py`.
ALL_PUBLISHED = f"{len(ORDERS):,} records published as {len(ORDERS):,} rows"
EXPECTED = {
    "run": ALL_PUBLISHED,
    "check": "orders: ok",
    "peek": r'value +{"id": 0, "customer": "ada"',
    "status": "orders: stopped",
    "decisions": r"Z orders \w{8}: holding",
    "simulate": "times the least pipeline-time",
    "compact": "merged [0-9]+ files",
    "checkpoint reset": "orders: reset",
    "checkpoint delete": "orders: deleted",
    "dead-letters list": "negative",
    "dead-letters replay": "1 cleared",
}
REFUSE_ONE = """import headrace
def refuse(order):
    if order["cents"] < 0:
        raise headrace.Reject("negative")
    return order
def keep(order):
    return order
"""


def commands(*programs):
    """Each with the variables that its block has exported before it."""
    found = []
    for example in examples():
        is_transcript = example.language == "console" and example.name.startswith(TRANSCRIBED)
        if example.language in ("sh", "console") and not (
            is_transcript or example.name.startswith(ELSEWHERE)
        ):
            exported = {}
            for index, words in enumerate(example.commands()):
                if words[0] == "export":
                    exported = exported | dict([words[1].split("=", 1)])
                elif not programs or words[0] in programs:
                    found.append(pytest.param(words, exported, id=f"{example.name}:{index}"))
    return found


def after(words, flag, default=None):
    return words[words.index(flag) + 1] if flag in words else default


def test_no_kind_of_command_is_left_out():
    assert {each.values[0][0] for each in commands()} <= {"headrace", "make", "pip", ".venv/bin/python"}


@pytest.mark.parametrize(("words", "exported"), commands("headrace"))
def test_headrace(words, exported, shop, command, request, tmp_path):
    env = {"HEADRACE_UNTIL_CAUGHT_UP": "true", **provide(request, shop, " ".join([*words, *exported]))}
    env |= {name: shop.localize(value) for name, value in exported.items()}
    arguments = [shop.localize(word) for word in words[1:]]
    [action] = [action for action in EXPECTED if arguments[: len(action.split())] == action.split()]
    if action not in ("run", "check", "peek", "simulate"):
        (tmp_path / "first.py").write_text(REFUSE_ONE)
        earlier = earlier_run(arguments[len(action.split()) :], shop)
        command("run", *earlier, "--name=orders", "--transform=first:refuse", env=env).succeeds()
        env["HEADRACE_TRANSFORM"] = "first:keep"  # Unless the command names its own.
    yes = ["--yes"] if action.startswith("checkpoint") else []
    output = command(*arguments, *yes, env=env).succeeds(timeout_s=None).output
    assert re.search(EXPECTED[action], output), output


def earlier_run(arguments, shop):
    """The ingest that an operator's command is about."""
    if "--config" in arguments:
        return ["--config", after(arguments, "--config")]
    source = shop.localize("kafka://localhost:9092/orders")
    return [source, after(arguments, "--sink", arguments[0]), "--pipelines=1..8"]


def provide(request, shop, line):
    """Start what only some commands need, and return the variables that lead to it."""
    kafka = request.getfixturevalue("kafka")
    encode = as_avro if "--format avro" in line else as_protobuf if "--format protobuf" in line else None
    if "HEADRACE_SCHEMA_REGISTRY" in line:
        registry = request.getfixturevalue("registry")
        shop.lead(r"https://\S+@registry.example.com", registry.url)
        with SchemaRegistryClient({"url": registry.url}) as client:
            header = b"\0" + client.register_schema(
                "orders-value", Schema(json.dumps(AVRO), "AVRO")
            ).to_bytes(4)
        shop.lead(
            "kafka://localhost:9092/orders", kafka.url(fill(kafka, None, lambda o: header + as_avro(o)))
        )
    elif encode:
        shop.lead("kafka://localhost:9092/orders", kafka.url(fill(kafka, None, encode)))
    if "start=committed" in line:
        # As a connector leaves its group, here before its first record.
        consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "connect-orders"})
        consumer.commit(offsets=[TopicPartition("orders", each, 0) for each in (0, 1)], asynchronous=False)
        consumer.close()
    if "nats://" in line:
        nats = request.getfixturevalue("nats")
        shop.lead(r"nats://localhost:4222/\w+", nats.url(fill(nats)))
    if "iceberg://" in line:
        shop.lead("iceberg://lake/", "iceberg://lake/")  # The name of a catalog, and no host.
        shop.lead("file:///srv/lake", request.getfixturevalue("tmp_path").joinpath("lake").as_uri())
    if "s3://" in line:
        seaweedfs = request.getfixturevalue("seaweedfs")
        shop.lead("s3://lake/", f"s3://{seaweedfs.create_bucket()}/")
        return seaweedfs.environment
    return {}


@pytest.mark.parametrize(("words", "exported"), commands("make"))
def test_a_make_target_exists(words, exported):
    """Not run from here: they are this suite and the longer ones."""
    subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize(("words", "exported"), commands(".venv/bin/python"))
def test_a_program_of_the_project_exists(words, exported):
    assert importlib.util.find_spec(after(words, "-m"))


@pytest.mark.parametrize(("words", "exported"), commands("pip"))
def test_pip_is_given_a_path_and_extras_that_exist(words, exported):
    """`test_install.py` installs them. A bare name would fetch a stranger's package."""
    [(path, extras)] = re.findall(r"^([^\[]+)(?:\[(.*)\])?$", words[-1])
    project = tomllib.loads((ROOT / path / "pyproject.toml").read_text())["project"]
    assert set(filter(None, extras.split(","))) <= set(project.get("optional-dependencies", ()))
