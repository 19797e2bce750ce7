"""The model, traces, and the command around them."""

import json
import time
from dataclasses import replace

import pytest

from benchmarks.scaling.cases import MODEL, by_default, controller, steps
from benchmarks.scaling.cases import Case as Load
from headrace import ConfigError
from headrace.cli import main
from headrace.cli.commands.simulate import MODEL_OPTIONS
from headrace.cli.commands.simulation import model_of
from headrace.cli.commands.topic_trace import read_topic
from headrace.contracts.options import read_options
from headrace.scaling.simulator import parse_trace, simulate
from headrace.testing.memory import MemoryBroker, MemorySource

HEADER = "seconds,records_per_s\n"

SAVED = {
    "plain": (HEADER + "0,1200\n60,2.5\n").encode(),
    "Excel's UTF-8": b"\xef\xbb\xbfSeconds,Records per s\r\n0,1200\r\n60,2.5\r\n,\r\n",
    "Excel's Unicode text": "seconds\trecords_per_s\r\n0\t1200\r\n60\t2.5\r\n".encode("utf-16"),
    "German": "Last f\xfcr M\xe4rz;\n;\nseconds;records_per_s\n0;1.200\n60;2,5\n".encode("cp1252"),
    "French": "sep=;\nseconds;records_per_s\n0;1\u202f200\n60;2,50\n".encode(),
    "grouped and quoted": (HEADER + '"0","1,200"\n60, 25E-1\n').encode(),
    "more columns, in another order": b"note,records_per_s,seconds\ra,1200,0\r,2.5,60\r",
}


@pytest.mark.parametrize("data", SAVED.values(), ids=list(SAVED))
def test_reads_a_trace_as_it_was_saved(data):
    assert parse_trace(data).steps == [(0, 1200), (60, 2.5)]


BAD = {
    "empty": ("", "no header names the columns"),
    "no header": ("0,1\n1,2\n", "no header names the columns"),
    "one row": (HEADER + "0,1\n", "at least two rows"),
    "a word": (HEADER + "0,1\n5,many\n", "line 3: records_per_s is 'many'"),
    "a gap": (HEADER + "0,\n5,1\n", "line 2: records_per_s is ''"),
    "a failed formula": (HEADER + "0,1\n#N/A,2\n9,1\n", "line 3: seconds is '#N/A'"),
    "negative": (HEADER + "0,-1\n5,1\n", "from zero up"),
    "not a number": (HEADER + "0,nan\n5,1e999\n", "line 2"),
    "out of order": (HEADER + "5,1\n5,1\n", "line 3: .* Sort the rows"),
    "a bare comma": (HEADER + "0,1,200\n5,1\n", "line 2 has more values"),
    "ambiguous": ("seconds;records_per_s\n0;1.200\n5;7\n", "thousands or a fraction"),
    "milliseconds": (HEADER + "0,1\n86400000,1\n", "counts seconds"),
    "a workbook": ("PK\x03\x04", "Save the trace as CSV"),
}


@pytest.mark.parametrize(("text", "message"), BAD.values(), ids=list(BAD))
def test_refuses_a_bad_trace_and_says_why(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_trace(text.encode())


def test_a_rate_holds_until_the_next_row():
    trace = parse_trace((HEADER + "1700000000,1\n1700000003,2\n1700000005,3\n").encode())
    assert list(trace.each_second()) == [1, 1, 1, 2, 2, 3, 3]


def test_the_model_queues_as_arithmetic_says():
    """Twice what one pipeline can do, for 1,000 s: half is left, and the oldest of that has waited 500 s."""
    outcome = simulate(steps(2, 2, each_s=500), replace(MODEL, noise=0), controller(1, 1))
    assert outcome.lag[-1] == pytest.approx(1_000_000, rel=0.01)
    assert outcome.p99_delay_s == pytest.approx(495, abs=5)


def test_a_seed_repeats_a_run():
    trace = steps(1, 5, each_s=200)
    first, again, other = (by_default(Load(trace, replace(MODEL, seed=seed))) for seed in (1, 1, 2))
    assert first == again != other


def test_the_command_has_the_benchmarks_model():
    assert model_of(read_options(MODEL_OPTIONS, {}, of="the model"), steps(1, 10, each_s=1)) == MODEL


@pytest.fixture
def trace(tmp_path):
    (path := tmp_path / "trace.csv").write_text(HEADER + "0,2500\n600,0\n")
    return str(path)


def test_prints_a_summary_and_plots(trace, tmp_path, capsys):
    plot = tmp_path / "out.png"
    assert main(["simulate", trace, "--pipeline-rate=1000", "--noise=0", "--json", f"--plot={plot}"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["records"], summary["most_pipelines"], summary["final_lag"]) == (1_500_000, 4, 0)
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert main(["simulate", trace, "--pipeline-rate=1000"]) == 0
    assert "growing from 1 to 4 pipelines because" in capsys.readouterr().out


MISTAKES = {
    "--compare=busy,delay": "needs max_delay",
    "--compare=busy,": "with commas between them",
    "--last=90d": "from 2s to 31d",
    "--pipelines=8..1": "a rising range such as 1..8",
    "--pipelines=0": "up to 1000",
    "--max-delay=2s": "5s or more",
    "--scaling-policy=delay": "needs max_delay",
    "--scaling-policy=cheap": "one of busy, delay, capacity, cost",
    "--lag-weight=nan": "a number above zero",
    "--scale-window=1s": "from 3s to 10m",
    "--scale-down-at-rollover": "Set pipeline_lifetime",
    "--pipeline-capacity=fast": "such as 5MiB",
    "--skew=2": "from 0 to 0.99",
    "--plot=out.doc": "must end in one of .png",
}


@pytest.mark.parametrize(("flag", "message"), MISTAKES.items())
def test_a_mistake_in_the_flags_is_bad_usage(trace, capsys, flag, message):
    assert main(["simulate", trace, flag]) == 2
    assert message in capsys.readouterr().err


def test_a_missing_trace_is_bad_usage(tmp_path, capsys):
    assert main(["simulate", str(tmp_path / "none.csv")]) == 2
    assert "none.csv: No such file" in capsys.readouterr().err


def test_compares_policies_in_one_table_and_one_plot(trace, tmp_path, capsys):
    plot, own = tmp_path / "out.svg", "tests.scaling.support:Always"
    flags = ["simulate", trace, "--pipeline-rate=1000", "--max-delay=60s", f"--compare=busy,delay,{own}"]
    assert main([*flags, "--json"]) == 0
    busy, delay, always = map(json.loads, capsys.readouterr().out.splitlines())
    assert delay["cost"] < busy["cost"] and always["most_pipelines"] == 3
    assert main([*flags, f"--plot={plot}"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[3:6]]
    assert [row[:2] for row in rows] == [
        [each["policy"], f"{each['cost']:.2f}"] for each in (busy, delay, always)
    ]
    assert all(f"<!-- {name} -->" in plot.read_text() for name in ("busy", "delay", own))


@pytest.fixture
def topic(monkeypatch):
    """Of four partitions: 400 records spread evenly 90 minutes ago, and 400 in one of them 30 minutes ago."""
    with MemoryBroker() as broker:
        name, now_ns = broker.create_topic(partitions=4), time.time_ns()
        with monkeypatch.context() as clock:
            for minutes, partition in ((3000, None), (89.9, None), (29.9, 0)):
                clock.setattr(time, "time_ns", lambda minutes=minutes: now_ns - int(minutes * 60e9))
                broker.produce(name, [b"{}"] * 400, partition=partition)
        yield broker.url(name)
        assert broker.groups == {}


@pytest.mark.parametrize("by_positions", [True, False], ids=["by positions", "by reading"])
async def test_takes_a_trace_from_a_topics_timestamps(topic, monkeypatch, by_positions):
    monkeypatch.setattr(MemorySource, "positions_count_records", by_positions, raising=False)
    monkeypatch.setattr("headrace.cli.commands.topic_trace._PAGE_RECORDS", 64)
    trace, partitions, skew = await read_topic(topic, 12 * 3600)
    assert [(second - trace.steps[0][0], rate * 60) for second, rate in trace.steps if rate] == [
        (0, 400),
        (3600, 400),
    ]
    assert (trace.duration_s, partitions, skew) == (5400, 4, 0.5)


def test_simulates_a_topic_or_says_that_it_has_nothing(topic, capsys):
    assert main(["simulate", topic, "--last=1h", "--noise=0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["records"] == 400
    assert main(["simulate", topic, "--last=10m"]) == 2
    assert "has no record from the last 600 s. Raise --last" in capsys.readouterr().err
