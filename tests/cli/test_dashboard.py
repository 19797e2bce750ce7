"""Prometheus evaluates each query of the Grafana dashboard over what a runner has served."""

import json
import re
from collections import defaultdict
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.cli.support import Endpoints, run_promtool
from tests.support.manual import ROOT

DASHBOARD = json.loads((ROOT / "examples/dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]


def series_of(scrapes):
    series = defaultdict(list)
    for text in scrapes:
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                labels = ",".join(f"{name}={json.dumps(value)}" for name, value in sample.labels.items())
                series[f"{sample.name}{{{labels}}}"].append(repr(sample.value))
    return [{"series": name, "values": " ".join(values)} for name, values in series.items()]


def has_a_number(target):
    """In a series with every label that its legend names. NaN fails the comparison."""
    query = target["expr"].replace("$ingest", ".*").replace("$__rate_interval", "5m")
    found = f"({query}) >= 0"
    for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
        found = f"({found}) unless on ({label}) vector(1)"
    return {
        "expr": f"count({found}) > bool 0",
        "eval_time": "1m",
        "exp_samples": [{"labels": "{}", "value": 1}],
    }


def with_gauges(text):
    """None while those that can be unknown are."""
    return text if "\nheadrace_lag_records{" in text and "\nheadrace_record_age_seconds{" in text else None


def test_every_query_shows_something(command, store):
    run = command("run", "sample:///orders?records=100000000&rate=200", store.url, "--metrics=0")
    endpoints = Endpoints(run)

    def progress():
        holds = endpoints.metric("holds_total", ingest="orders", reason="fixed") or 0
        return holds, endpoints.metric("records_total", ingest="orders") or 0

    def scrape_after(earlier):
        run.until(lambda: all(now > then for now, then in zip(progress(), earlier, strict=True)))
        return run.until(lambda: with_gauges(endpoints.get("/metrics")[1]))

    scrapes = [scrape_after((0, 0)), scrape_after(progress())]
    run.drain()
    test = {"interval": "1m", "input_series": series_of(scrapes)}
    test["promql_expr_test"] = list(map(has_a_number, TARGETS))
    Path("test.yml").write_text(json.dumps({"tests": [test]}))
    assert "SUCCESS" in run_promtool("test", "rules", "test.yml")

    [ingests] = [each["query"] for each in DASHBOARD["templating"]["list"] if each["name"] == "ingest"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", ingests).groups()
    assert f'{metric}{{{label}="orders"' in scrapes[0]
