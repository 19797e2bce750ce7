"""`headrace simulate`: from a trace to a summary."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.ingest.options import MOST_PIPELINES
from headrace.ingest.scaling_options import SCALING_POLICY, check_scaling, policy_of
from headrace.scaling import Controller, Rules
from headrace.scaling.simulator import Model, Outcome, Trace, parse_trace, simulate
from headrace_checkpoint import ConfigError

from .plot import Plot
from .topic_trace import read_topic

_LARGEST_TRACE_BYTES = 128 << 20
_RESIZES_SHOWN = 20
_PARTITIONS = 48
_COLUMNS = {
    "cost": "cost",
    "mean_pipelines": "mean pipelines",
    "most_pipelines": "most",
    "p99_delay_s": "p99 delay, s",
    "peak_lag": "peak lag",
    "resizes": "resizes",
}


def run(origin: str, settings: Mapping[str, Any], *, plot: str | None, as_json: bool) -> None:
    # These first, so that a mistake in them costs no waiting.
    controllers = _controllers(settings)
    picture = Plot(Path(plot)) if plot else None
    if "://" in origin:
        trace, partitions, skew = asyncio.run(read_topic(origin, settings["last"]))
        # Any number of pipelines can share a stream evenly, as if it had very many partitions.
        found = {"partitions": partitions or min(30 * settings["pipelines"][1], MOST_PIPELINES), "skew": skew}
        settings = {**settings, **{name: value for name, value in found.items() if settings[name] is None}}
    else:
        trace = _read(Path(origin))
    model = model_of(settings, trace)
    outcomes = {name: simulate(trace, model, controller) for name, controller in controllers.items()}
    summaries = [{"policy": name, **_summary(model, outcome)} for name, outcome in outcomes.items()]
    if as_json:
        print("\n".join(map(json.dumps, summaries)))
    elif settings["compare"]:
        print("\n".join(_table(summaries)))
    else:
        print("\n".join([*_resizes(*outcomes.values()), *_lines(*summaries)]))
    if picture:
        picture.draw(outcomes)


def _controllers(settings: Mapping[str, Any]) -> dict[str, Controller]:
    if settings["compare"] and settings["scaling_policy"]:
        raise ConfigError(
            "--compare names the policies itself. Add yours there, and remove --scaling-policy."
        )
    controllers = {}
    for name in settings["compare"] or [None]:
        chosen = {**settings, "scaling_policy": SCALING_POLICY.read(name)} if name else settings
        check_scaling(chosen)
        policy = policy_of(chosen)
        shown = policy if isinstance(policy, str) else getattr(policy, "__name__", type(policy).__name__)
        controllers[name or shown] = Controller(Rules.of(chosen))
    return controllers


def model_of(settings: Mapping[str, Any], trace: Trace) -> Model:
    return Model(
        pipeline_rate=settings["pipeline_rate"] or trace.peak_per_s / 10 or 1.0,
        sink_rate=settings["sink_rate"],
        partitions=settings["partitions"] or _PARTITIONS,
        skew=settings["skew"] or 0.0,
        noise=settings["noise"],
        startup_s=settings["startup_time"],
        rebalance_s=settings["rebalance_time"],
        record_bytes=settings["record_size"],
        seed=settings["seed"],
    )


def _read(path: Path) -> Trace:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_TRACE_BYTES + 1)
        if len(data) > _LARGEST_TRACE_BYTES:
            raise ConfigError("it is larger than 128 MiB. Keep fewer rows or columns.")
        return parse_trace(data)
    except OSError as error:
        raise ConfigError(f"cannot read the trace {path}: {error.strerror}. Check the path.") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _summary(model: Model, outcome: Outcome) -> dict[str, float]:
    seconds = len(outcome.pipelines)
    return {
        "seconds": seconds,
        "records": round(sum(outcome.input_per_s)),
        "pipeline_rate": model.pipeline_rate,
        "mean_pipelines": round(sum(outcome.pipelines) / seconds, 2),
        "most_pipelines": max(outcome.pipelines),
        "cost": round(outcome.cost, 2),
        "resizes": len(outcome.resizes),
        "p99_delay_s": outcome.p99_delay_s,
        "peak_lag": round(max(outcome.lag)),
        "final_lag": round(outcome.lag[-1]),
    }


def _resizes(outcome: Outcome) -> list[str]:
    lines = [f"{_clock(second)} {decision}" for second, decision in outcome.resizes]
    if (hidden := len(lines) - _RESIZES_SHOWN) > 0:
        lines[_RESIZES_SHOWN:] = [f"and {hidden:,} more"]
    return [*lines, ""] if lines else []


def _table(summaries: list[dict[str, Any]]) -> list[str]:
    rows = [["policy", *_COLUMNS.values()]]
    for summary in summaries:
        cells = (summary[key] for key in _COLUMNS)
        rows.append([summary["policy"], *(f"{n:,.2f}" if isinstance(n, float) else f"{n:,}" for n in cells)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
    legend = "A cost is so many times the least pipeline-time that could keep up."
    return [_lines(summaries[0])[0], "", *lines, "", legend]


def _lines(summary: Mapping[str, Any]) -> list[str]:
    forms = (
        "load       {records:,} records in {seconds:,} s; one pipeline publishes {pipeline_rate:,g}/s",
        "pipelines  {mean_pipelines} on average and {most_pipelines} at most",
        "cost       {cost} times the least pipeline-time that could keep up",
        "resizes    {resizes:,}",
        "delay      {p99_delay_s:,} s at the 99th percentile",
        "lag        {peak_lag:,} at its peak and {final_lag:,} at the end",
    )
    return [form.format_map(summary) for form in forms]


def _clock(second: int) -> str:
    return f"{second // 3600:2}:{second // 60 % 60:02}:{second % 60:02}"
