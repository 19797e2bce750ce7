import http.client
import json
import re
import subprocess
from contextlib import closing
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers.promtool import promtool


def tree(folder):
    """Every file with its content, and every folder."""
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def append(folder, *numbers):
    Path(folder).mkdir(exist_ok=True)
    with Path(folder, "a.ndjson").open("a") as file:
        file.writelines(f'{{"id": {number}}}\n' for number in numbers)


def section(name, **keys):
    """An ingest from the folder of its name into the table of its name."""
    keys = {"source": f"ndjson:///{name}", "sink": "sqlite:///store.db", **keys}
    return f"[ingests.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def run_promtool(*arguments, text=None):
    done = subprocess.run([promtool(), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Endpoints:
    """Those of a command that was started with --metrics=0."""

    def __init__(self, run):
        self.port = int(run.until(lambda: re.search(r"metrics at http://127.0.0.1:(\d+)/", run.output))[1])

    def get(self, path, method="GET"):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def states(self):
        return {name: each["state"] for name, each in json.loads(self.get("/healthz")[1])["ingests"].items()}

    def metric(self, name, **labels):
        for family in text_string_to_metric_families(self.get("/metrics")[1]):
            for sample in family.samples:
                if (sample.name, sample.labels) == (f"headrace_{name}", labels):
                    return sample.value
        return None
