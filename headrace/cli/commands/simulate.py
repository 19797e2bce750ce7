"""`headrace simulate`: its flags."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from headrace.cli.config.flags import add_flags, given
from headrace.contracts import Option
from headrace.contracts.options import count, duration, read_options, size
from headrace.ingest.options import INGEST_OPTIONS
from headrace.ingest.scaling_options import SCALING_OPTIONS
from headrace.scaling.simulator.trace import LONGEST_TRACE_S

from .simulation import run


def _number(least: float, most: float, expected: str) -> Callable[[object], float]:
    def parse(value: object) -> float:
        try:
            number = float(str(value))
        except ValueError:
            raise ValueError(expected) from None
        if not least <= number <= most:
            raise ValueError(expected)
        return number

    return parse


def _partitions(value: object) -> int:
    if (partitions := count(value)) > 10_000:
        raise ValueError("at most 10000")
    return partitions


def _last(value: object) -> float:
    if not 2 <= (seconds := duration(value)) <= LONGEST_TRACE_S:
        raise ValueError("a duration from 2s to 31d")
    return seconds


def _names(value: object) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in str(value).split(",")))
    if not all(names) or len(names) > 8:
        raise ValueError("up to eight policies with commas between them, such as busy,cost")
    return names


_rate = _number(1e-3, 1e15, "records a second, above zero, such as 2500")
_part = _number(0, 0.99, "a part of the whole, from 0 to 0.99")

_BOUNDS = next(replace(option, default="1..32") for option in INGEST_OPTIONS if option.name == "pipelines")
_COMPARE = Option(
    "compare", "Run each of these policies, such as busy,delay,cost, and print one table.", _names
)
_CONTROLLER_OPTIONS = (_BOUNDS, *SCALING_OPTIONS, _COMPARE)
_LAST = Option("last", "How far back to look in a topic.", _last, "24h")
MODEL_OPTIONS = (
    Option(
        "pipeline_rate",
        "Records a second that one pipeline publishes. By default a tenth of the peak.",
        _rate,
    ),
    Option(
        "sink_rate", "Records a second that the sink takes from all of them. By default any number.", _rate
    ),
    Option("partitions", "How many the topic has. For a CSV trace, by default 48.", _partitions),
    Option("skew", "The part of the input that goes to one partition on top of its share.", _part),
    Option("noise", "The standard deviation of the input and of each pipeline's speed.", _part, 0.1),
    Option("startup_time", "How long a pipeline takes to start.", duration, "3s"),
    Option("rebalance_time", "How long all pause when one joins or leaves.", duration, "2s"),
    Option("record_size", "It matters only with --pipeline-capacity.", size, "1kB"),
    Option("seed", "For the noise.", count, 1),
)


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "simulate",
        usage="headrace simulate TRACE.csv|SOURCE [flags]",
        description="Run the real controller against a model of a broker, pipelines and a sink.",
    )
    parser.add_argument(
        "trace",
        metavar="TRACE.csv",
        help="the columns seconds and records_per_s; a rate holds until the next row. Or a source's URL, "
        "whose records' timestamps give the load",
    )
    parser.add_argument("--plot", metavar="FILE", help="Draw load, lag and pipelines, such as to out.png.")
    parser.add_argument(
        "--json", action="store_true", help="Print the summary as one object for each policy."
    )
    add_flags(parser, "a trace from a topic", [_LAST])
    add_flags(parser, "the controller", _CONTROLLER_OPTIONS)
    add_flags(parser, "the model", MODEL_OPTIONS)
    parser.set_defaults(command=_simulate)


def _simulate(arguments: argparse.Namespace) -> int:
    declared = (_LAST, *_CONTROLLER_OPTIONS, *MODEL_OPTIONS)
    settings = read_options(declared, given(declared, arguments), of="a simulation")
    run(arguments.trace, settings, plot=arguments.plot, as_json=arguments.json)
    return 0
