"""Keep routes under a load that has them resize, and fail if anything that they hold keeps growing."""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from chaos.growth import Level, level
from chaos.launch import Job, run_all
from chaos.route import Route
from chaos.runners import pipelines
from chaos.tables import table
from headrace_checkpoint import KEPT_DECISIONS, Metastore, StoredDecision

ROUTES = ("kafka-postgresql", "pulsar-sqlite", "nats-parquet")
_PER_S = 500
_SAMPLE_S = 5
_LOAD_S = 30
_TABLES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'headrace%'",
    "postgresql": "SELECT tablename FROM pg_tables WHERE starts_with(tablename, 'headrace')",
}
_BYTES = {
    "sqlite": "SELECT sum(pgsize) FROM dbstat WHERE instr(name, 'headrace')",
    "postgresql": """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
        WHERE relkind = 'r' AND starts_with(relname, 'headrace')""",
}


class Soaked(msgspec.Struct, frozen=True):
    records: int
    resizes: int
    levels: dict[str, Level]
    problems: list[str]


def soak(name: str, minutes: float, folder: Path) -> Soaked:
    series: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        route = Route(stack, name, folder, seed=1, per_s=_PER_S)
        route.recover()
        route.producer.awaited = None
        metastore = stack.enter_context(closing(Metastore(route.store.metastore)))
        _fill_decisions(metastore)
        [runner] = route.runners.live
        # Scaling down drains the newest, so this one lives throughout. If not, reading its figures fails.
        first = min(pipelines(runner), key=_start_time)
        started = time.monotonic()
        while (elapsed_s := time.monotonic() - started) < minutes * 60:
            route.set_load(high=elapsed_s // _LOAD_S % 2 == 0)
            route.runners.check()
            for figure, value in (
                *_use("supervisor", runner.pid),
                *_use("pipeline", first),
                *_size(metastore),
            ):
                series[figure].append(value)
            time.sleep(_SAMPLE_S)
        (folder / "series.json").write_bytes(msgspec.json.encode(series))
        route.finish()
        verdict = route.judge()
    levels = {figure: level(figure, values) for figure, values in series.items()}
    problems = [*verdict.problems(), *(f"{figure} grew" for figure, at in levels.items() if not at.is_flat)]
    if (resizes := len(route.log.find("growing from|shrinking from"))) < minutes / 2:
        problems.append(f"there were only {resizes} resizes")
    return Soaked(verdict.stored, resizes, levels, problems)


def _fill_decisions(metastore: Metastore) -> None:
    """As in an old deployment. It takes hours to reach the bound, and only there can it be seen to hold."""
    figures = dict.fromkeys(
        ("window_s", "input_per_s", "records_per_s", "bytes_per_s", "lag", "busy_share"), 1 / 3
    )
    old = (
        StoredDecision(
            runner="earlier", number=n, age_s=3600, current=1, target=1, reasons=(), figures=figures
        )
        for n in range(KEPT_DECISIONS)
    )
    metastore.decisions.add("events", old)


def _start_time(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])


def _use(who: str, pid: int) -> Iterator[tuple[str, float]]:
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    # Not the pages of mapped files, which the kernel takes and gives back as it likes.
    yield f"{who}: MiB", sum(int(status[key].split()[0]) for key in ("RssAnon", "VmSwap")) / 1024
    yield f"{who}: descriptors", len(list((process / "fd").iterdir()))
    yield f"{who}: threads", int(status["Threads"])


def _size(metastore: Metastore) -> list[tuple[str, float]]:
    database = metastore.database
    with database.transaction(read_only=True):
        names = [name for (name,) in database.connection.execute(_TABLES[database.dialect]).fetchall()]
        rows = sum(database.rows(f"SELECT count(*) FROM {name}")[0][0] for name in names)
        [(size_bytes,)] = database.rows(_BYTES[database.dialect])
    return [("metastore: rows", rows), ("metastore: KiB", int(size_bytes) / 1024)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m chaos.soak", description=__doc__)
    parser.add_argument("--routes", nargs="*", default=ROUTES, metavar="ROUTE", help="none only prints")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--folder", type=Path, default=Path("build/soak"), help="for logs and results")
    parser.add_argument("--alone", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.alone:
        soaked = soak(given.routes[0], given.minutes, given.alone)
        (given.alone / "result.json").write_bytes(msgspec.json.encode(soaked))
        return 0
    command = [sys.executable, "-m", "chaos.soak", f"--minutes={given.minutes}", "--routes"]
    jobs = [Job(route, [*command, route, "--alone"], given.folder / route) for route in given.routes]
    for job in jobs:
        (job.folder / "result.json").unlink(missing_ok=True)
    problems = run_all(lambda busy: jobs.pop() if jobs else None, len(given.routes))
    paths = sorted(given.folder.glob("*/result.json"))
    results = {path.parent.name: msgspec.json.decode(path.read_bytes(), type=Soaked) for path in paths}
    problems += [f"{route}: {problem}" for route, result in results.items() for problem in result.problems]
    each = results.values()
    figures = dict.fromkeys(figure for result in each for figure in result.levels)
    rows: list[list[object]] = [
        ["records", *(result.records for result in each)],
        ["resizes", *(result.resizes for result in each)],
        *([figure, *(result.levels[figure] for result in each)] for figure in figures),
    ]
    print(table(["", *results], rows), *problems, sep="\n\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
