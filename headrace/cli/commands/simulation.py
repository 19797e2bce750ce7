"""`headrace simulate`: from a trace's file to a summary."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.scaling import Controller, Rules
from headrace.scaling.simulator import Model, Outcome, Trace, parse_trace, simulate
from headrace_checkpoint import ConfigError

from .plot import Plot

_LARGEST_TRACE_BYTES = 128 << 20
_RESIZES_SHOWN = 20


def run(path: str, settings: Mapping[str, Any], *, plot: str | None, as_json: bool) -> None:
    trace = _read(Path(path))
    picture = Plot(Path(plot)) if plot else None  # First, so that a mistake in it costs no waiting.
    model = model_of(settings, trace)
    outcome = simulate(trace, model, Controller(Rules.of(settings)))
    summary = _summary(model, outcome)
    print(json.dumps(summary) if as_json else "\n".join([*_resizes(outcome), *_lines(summary)]))
    if picture:
        picture.draw(outcome)


def model_of(settings: Mapping[str, Any], trace: Trace) -> Model:
    return Model(
        pipeline_rate=settings["pipeline_rate"] or trace.peak_per_s / 10 or 1.0,
        sink_rate=settings["sink_rate"],
        partitions=settings["partitions"],
        skew=settings["skew"],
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


def _lines(summary: Mapping[str, float]) -> list[str]:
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
