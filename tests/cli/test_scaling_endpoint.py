"""/scaling, as KEDA's metrics-api scaler would read it."""

import json

import yaml

from tests.cli.support import Endpoints, append
from tests.support.manual import ROOT


def test_is_served_where_the_manifest_looks(command, store):
    service, scaled = yaml.safe_load_all((ROOT / "docker/keda.yaml").read_text())
    [trigger] = (each["metadata"] for each in scaled["spec"]["triggers"])
    [port] = service["spec"]["ports"]
    append("events", 1)
    run = command("run", "ndjson:///events", store.url, "--name=events", "--pipelines=0..4", "--metrics=0")
    endpoints, path = Endpoints(run), trigger["url"].partition(f":{port['port']}")[2]
    run.until(lambda: endpoints.get(path)[0] == 200)
    answer = json.loads(endpoints.get(path)[1])
    assert answer == {trigger["valueLocation"]: 1, "ingests": {"events": 1}}
    assert endpoints.metric("runners_needed", ingest="events") == 1
    run.drain()
