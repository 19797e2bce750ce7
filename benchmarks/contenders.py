"""The programs that the benchmark compares, and how each is started."""

import compileall
import functools
import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import headrace_kernel
from benchmarks import markdown
from benchmarks.rivals.task import Task
from benchmarks.running import ROOT, Failed, Running
from benchmarks.sinks import Target
from benchmarks.workload import Workload
from headrace.testing.servers import Broker, Nats, Pulsar
from headrace.testing.servers.cache import cached, run_fetcher


@dataclass(frozen=True)
class Job:
    """Move the records of `topic` into the output `name` of `target`."""

    broker: Broker
    topic: str
    workload: Workload
    target: Target
    name: str
    # The contender's working directory.
    folder: Path
    # Its URL, if the records are Avro.
    registry: str | None = None


@dataclass(frozen=True)
class Headrace:
    name: str = "Headrace"
    flags: Sequence[str] = ()
    has_kernel: bool = True
    ends = True
    alters = False
    extra_columns = None

    def python(self) -> Path:
        # Not the development environment, whose many packages slow a start as no user's would.
        pins, project = ROOT / "constraints.txt", ROOT / "pyproject.toml"
        extras = f"{ROOT}[kafka,pulsar,nats,postgres,parquet,avro]"
        identity = pins.read_bytes() + project.read_bytes() + extras.encode()
        return _environment("bench-headrace", identity, "--constraint", pins, "--editable", extras)

    def prepare(self, job: Job) -> None:
        _compile()
        if self.has_kernel and not (ROOT / "headrace_kernel" / "_native.abi3.so").exists():
            raise Failed(f"{self.name} is to run on its kernel. Install it with cargo on the PATH.")

    def start(self, job: Job, *, for_ever: bool = False) -> Running:
        options = {"admin_url": job.broker.admin_url} if isinstance(job.broker, Pulsar) else {}
        source = job.broker.url(job.topic, **options)
        command = [str(self.python()), "-m", "headrace", "run", source, job.target.url(job.name), *self.flags]
        if job.registry:
            command += ["--format", "avro", "--schema-registry", job.registry]
        if not self.has_kernel:
            command = ["/usr/bin/env", f"{headrace_kernel.SWITCH}=off", *command]
        return Running(self.name, command if for_ever else [*command, "--until-caught-up"], job.folder)


@dataclass(frozen=True)
class Rival:
    name: str
    # A file in rivals/requirements.
    environment: str
    # In rivals. `{broker}` is the broker's scheme.
    module: str
    # Whether it exits once it has stored the backlog.
    ends: bool
    extra_columns: Mapping[str, str] = field(default_factory=dict)
    # Whether it is to be given a NATS durable, since it cannot set the limits of its own.
    needs_durable: bool = False
    # Whether it is known to alter rows. They are then reported, where another's would void the run.
    alters: bool = False
    stores: bool = True

    def python(self) -> Path:
        pins = ROOT / "benchmarks" / "rivals" / "requirements" / f"{self.environment}.txt"
        return _environment(f"rival-{self.environment}", pins.read_bytes(), "--no-deps", "-r", pins)

    def prepare(self, job: Job) -> None:
        _compile()
        if self.needs_durable and isinstance(job.broker, Nats):
            config = {"durable_name": job.name, "ack_policy": "explicit", "max_ack_pending": 200_000}
            job.broker.api(f"CONSUMER.CREATE.{job.topic}.{job.name}", stream_name=job.topic, config=config)

    def start(self, job: Job, *, for_ever: bool = False) -> Running:
        task = Task(
            broker=job.broker.scheme,
            address=job.broker.address,
            topic=job.topic,
            place=job.target.place if self.stores else "",
            name=job.name,
            columns=job.workload.columns,
            records=0 if for_ever else job.workload.count,
            batch=job.workload.batch,
            registry=job.registry,
        )
        module = f"benchmarks.rivals.{self.module.format(broker=task.broker)}"
        return Running(self.name, [str(self.python()), "-m", module, json.dumps(task._asdict())], job.folder)


def _environment(name: str, identity: bytes, *wanted: str | Path) -> Path:
    """Return the interpreter of a virtual environment in the cache, giving pip `wanted` if it is new."""

    def install(folder: Path) -> None:
        run_fetcher([sys.executable, "-m", "venv", "--without-pip", folder], cwd=folder)
        python = folder / "bin" / "python"
        run_fetcher([sys.executable, "-m", "pip", "--python", python, "install", *wanted], cwd=folder)

    # It is tied to its pins and to the interpreter that made it.
    digest = hashlib.sha256(identity + f"{sys.base_prefix} {sys.version}".encode()).hexdigest()
    return cached(f"{name}-{digest[:12]}", install) / "bin" / "python"


@functools.cache
def _compile() -> None:
    """As an installed wheel is, even where Python is told to write no bytecode."""
    for package in ("headrace", "checkpoint", "connectors", "headrace_kernel", "benchmarks"):
        compileall.compile_dir(ROOT / package, quiet=1)


Contender = Headrace | Rival

HEADRACE = Headrace()
PURE = Headrace(markdown.PURE, has_kernel=False)
LOOP = Rival("hand-written loop", "loop", "{broker}_loop", ends=True)
MQ_BRIDGE = Rival("mq-bridge", "mq_bridge", "on_mq_bridge", ends=False)
BYTEWAX = Rival("Bytewax", "bytewax", "on_bytewax", ends=True)
FASTSTREAM = Rival("FastStream", "faststream", "on_faststream", ends=True)
# A null in a batch's first record makes its PostgreSQL sink leave that column out of the whole batch.
QUIX = Rival("Quix Streams", "quix", "on_quix", ends=False, alters=True)
PATHWAY = Rival(
    "Pathway",
    "pathway",
    "on_pathway",
    ends=False,
    extra_columns={"time": "bigint", "diff": "smallint"},
    needs_durable=True,
)

RIVALS = (MQ_BRIDGE, LOOP, BYTEWAX, PATHWAY, FASTSTREAM, QUIX)
# For each broker and sink: the rivals that come near Headrace or that a target names, then the others.
ROUTES: dict[tuple[str, str], tuple[list[Rival], list[Rival]]] = {
    ("kafka", "postgres"): ([MQ_BRIDGE, LOOP], [BYTEWAX, FASTSTREAM, PATHWAY, QUIX]),
    ("kafka", "parquet"): ([LOOP, MQ_BRIDGE], [QUIX]),
    ("pulsar", "postgres"): ([LOOP], []),
    ("nats", "postgres"): ([PATHWAY, MQ_BRIDGE], [FASTSTREAM]),
}
NEAR_RIVALS = [rival for rival in RIVALS if any(rival in near for near, _ in ROUTES.values())]
