"""Print the saved results of `python -m benchmarks` as Markdown, or write them into the manual."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks import results
from benchmarks.contenders import ROUTES
from benchmarks.markdown import NAMES, RATES, grouped, label, megabytes, ranked, rates, route, spread, table
from benchmarks.results import ClientAlone, Idle, Kills, Latency, Restart, Run, Saved, Spread
from benchmarks.running import ROOT
from benchmarks.targets import Lead, found, on_route, speeds, verdicts

RESULTS = ROOT / "build" / "bench"
PAGE = ROOT / "docs" / "explanation" / "performance.md"
BEGIN, END = "<!-- Written by python -m benchmarks.report --write -->", "<!-- End of what it writes -->"

_UNITS = "Rates are in thousands of records: the median, and the lowest and highest of several runs."


def text(saved: Mapping[str, Saved], chart: str | None = None) -> str:
    machines = " and ".join(sorted({part.machine for part in saved.values()}))
    blocks = [f"Measured on {machines}, with the brokers and PostgreSQL on the same cores."]
    if chart:
        blocks.append(f"![Records a CPU second and a wall second, for each contender on each route]({chart})")
    if failed := [f"`{name}`" for name, part in saved.items() if part.failures]:
        blocks.append(f"**Something failed in {', '.join(failed)}, so those figures are incomplete.**")
    for title, section in {
        "Targets": _targets,
        "Throughput": _throughput,
        "Other shapes": _shapes,
        "Floors": _floors,
        "Latency": _latency,
        "After ten kill -9": _kills,
        "More pipelines, records and partitions": _scale,
        "Idling and restarts": _idling,
    }.items():
        if body := list(section(saved)):
            blocks += [f"## {title}", *body]
    return "\n\n".join(blocks)


def _targets(saved: Mapping[str, Saved]) -> Iterator[str]:
    def judged(lead: Lead | None, least: float) -> str:
        if lead is None:
            return "not run"
        return f"{lead.ratio:.2f} ({lead.rival})" + ("" if lead.ratio >= least else ", **missed**")

    rows = [
        [
            one.subject,
            f"{one.least:g}",
            judged(one.cpu, one.least),
            *("" if ratio is None else f"{ratio:.2f}" for ratio in (one.started, one.pure)),
            judged(one.wall, 1),
        ]
        for one in speeds(saved)
    ]
    yield "Headrace's rate over that of the fastest rival. By the wall second the target is 1 on every route."
    yield table(
        ["", "target", "a CPU second", "after start-up", "without the kernel", "a wall second"], rows, left=6
    )
    measured = [one for one in verdicts(saved) if one.met is not None]
    if rows := [[*one[:3], "met" if one.met else "**missed**"] for one in measured]:
        yield table(["", "target", "measured", ""], rows, left=4)


def _throughput(saved: Mapping[str, Saved]) -> Iterator[str]:
    if not (runs := found(saved, Run, "race", "others")):
        return
    rows = []
    for key in ROUTES:
        rows += _block(
            [route(*key)],
            [[label(own), *rates(own), str(len(own))] for own in on_route(saved, *key).values()],
        )
    backlogs = " or ".join(f"{count:,}" for count in sorted({run.backlog for run in runs}))
    yield f"{backlogs} flights. {_UNITS}"
    yield table(["route", "contender", *RATES, "runs"], rows, left=2)
    yield from _footnotes(runs)


def _kills(saved: Mapping[str, Saved]) -> Iterator[str]:
    if not (kills := found(saved, Kills, "kills")):
        return
    rows = []
    for key in ROUTES:
        own = [one for one in kills if (one.broker, one.sink) == key]
        counts = [[k.contender, *(f"{n:,}" for n in (k.kills, k.duplicated, k.lost, k.altered))] for k in own]
        rows += _block([route(*key)], counts)
    backlogs = " or ".join(f"{count:,}" for count in sorted({one.backlog for one in kills}))
    yield f"Rows, of a backlog of {backlogs} flights. A kill counts if records were still to be stored."
    yield table(["route", "contender", "kills", "duplicated", "lost", "altered"], rows, left=2)


def _shapes(saved: Mapping[str, Saved]) -> Iterator[str]:
    if not (runs := found(saved, Run, "shape")):
        return
    rows = []
    for (shape, backlog, sink), field in grouped(
        runs, lambda run: (run.shape, run.backlog, run.sink)
    ).items():
        lines = [[label(own), *rates(own)] for own in ranked(field).values()]
        rows += _block([f"{shape}, {backlog:,} of them", NAMES[sink]], lines)
    yield f"From Kafka. {_UNITS}"
    yield table(["records", "into", "contender", *RATES], rows, left=3)
    yield from _footnotes(runs)


def _scale(saved: Mapping[str, Saved]) -> Iterator[str]:
    rows = []
    for part, title in {
        "pipelines": "heavy transform",
        "backlog": "backlog",
        "partitions": "partitions",
    }.items():
        cases = grouped(found(saved, Run, part), lambda r: (r.sink, r.backlog, r.partitions, r.contender))
        lines = [
            [
                NAMES[sink] + (f", {name}" if part == "pipelines" else ""),
                f"{backlog:,}",
                str(partitions),
                *rates(own),
                megabytes(run.largest_bytes for run in own),
                str(len(own)),
            ]
            for (sink, backlog, partitions, name), own in cases.items()
        ]
        rows += _block([title], lines)
    if rows:
        yield f"Headrace alone, from Kafka. {_UNITS}"
        yield table(["", "into", "records", "partitions", *RATES, "MB a pipeline", "runs"], rows, left=2)


def _floors(saved: Mapping[str, Saved]) -> Iterator[str]:
    def seconds(own: Iterable[Run | ClientAlone]) -> str:
        return spread(Spread.of(one.cpu_s for one in own), "{:.2f}".format)

    rows = []
    for key, runs in grouped(starts := found(saved, Run, "start"), lambda r: (r.broker, r.sink)).items():
        rows += _block([route(*key)], [[name, seconds(own)] for name, own in ranked(runs).items()])
    if rows:
        yield f"Start-up, as the cost of a backlog of {starts[0].backlog:,} flights."
        yield table(["route", "contender", "CPU seconds"], rows, left=2)
    alone = grouped(found(saved, ClientAlone, "race", "shape"), lambda c: (c.broker, c.shape, c.records))
    if rows := [
        [f"{NAMES[broker]}, {shape}", f"{records:,}", seconds(own)]
        for (broker, shape, records), own in alone.items()
    ]:
        yield "The hand-written loop's client alone, with every payload thrown away."
        yield table(["backlog", "records", "CPU seconds"], rows, left=1)


def _latency(saved: Mapping[str, Saved]) -> Iterator[str]:
    rows = [
        [
            NAMES[one.broker],
            f"{one.records:,}",
            *(f"{s * 1000:.0f}" for s in (one.p50_s, one.p99_s, one.worst_s)),
        ]
        for one in found(saved, Latency, "latency")
    ]
    if rows:
        yield table(["into PostgreSQL from", "records", "median, ms", "p99", "highest"], rows, left=1)


def _idling(saved: Mapping[str, Saved]) -> Iterator[str]:
    cells: dict[str, dict[str, str]] = {}

    def put(row: str, broker: str, figure: str) -> None:
        cells.setdefault(row, {})[broker] = figure

    for idle in found(saved, Idle, "idle"):
        put("idle, % of a core", idle.broker, f"{100 * idle.cpu_s / idle.wall_s:.1f}")
        put(f"idle for {idle.wall_s:.0f} s, heartbeats", idle.broker, str(idle.heartbeats))
        put(f"idle for {idle.wall_s:.0f} s, other metastore writes", idle.broker, str(idle.other_writes))
    for restart in found(saved, Restart, "restart"):
        for name, times_s in (("everything", restart.everything_s), ("a pipeline", restart.pipeline_s)):
            put(
                f"kill -9 of {name} to a new row, s",
                restart.broker,
                spread(Spread.of(times_s), "{:.1f}".format),
            )
    if cells:
        brokers = list(dict.fromkeys(broker for broker, _ in ROUTES))
        rows = [[row, *(figures.get(broker, "") for broker in brokers)] for row, figures in cells.items()]
        yield table(["into PostgreSQL from", *(NAMES[broker] for broker in brokers)], rows, left=1)


def _block(heads: list[str], rows: list[list[str]]) -> list[list[str]]:
    """Put `heads` before the first row, and blanks before the rest."""
    return [[*([""] * len(heads) if index else heads), *row] for index, row in enumerate(rows)]


def _footnotes(runs: Sequence[Run]) -> Iterator[str]:
    if cut := [run.wall_s for run in runs if run.stored < run.backlog]:
        yield f"† Cut off after about {max(cut):.0f} s. Its rates are those of what it had stored by then."
    if altered := max(run.altered for run in runs):
        yield f"‡ The audit found wrong values in up to {altered:,} of a run's rows."


def replaced(page: str, generated: str) -> str:
    """A section that was not measured anew stays as it is."""
    before, begin, rest = page.partition(BEGIN)
    old, end, after = rest.partition(END)
    if not (begin and end):
        raise ValueError(f"the page needs the lines {BEGIN} and {END}, in that order")
    for section in old.split("\n## ")[1:]:
        if f"\n## {section.splitlines()[0]}\n" not in generated:
            generated += f"\n\n## {section.rstrip()}"
    return f"{before}{BEGIN}\n\n{generated}\n\n{END}{after}"


def write(saved: Mapping[str, Saved]) -> None:
    chart = None
    if fields := {route(*key): field for key in ROUTES if (field := on_route(saved, *key))}:
        from benchmarks.chart import draw

        draw(fields, chart := PAGE.with_suffix(".png"))
    PAGE.write_text(replaced(PAGE.read_text(), text(saved, chart.name if chart else None)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument(
        "--results", type=Path, default=RESULTS, metavar="FOLDER", help="default: build/bench"
    )
    parser.add_argument(
        "--write", action="store_true", help="update docs/explanation/performance.md and its chart"
    )
    options = parser.parse_args()
    if not (saved := results.load(options.results)):
        sys.exit(f"{options.results} holds no results: run `python -m benchmarks` first")
    if not options.write:
        return print(text(saved))
    return write(saved)


if __name__ == "__main__":
    main()
