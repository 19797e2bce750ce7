"""Holding a connector to the contract takes a stand-in for its broker's admin client, and a subclass."""

import json

import pytest

from headrace.testing import ConnectorConformance, Destination, SinkConformance


class Folders:
    def __init__(self, root):
        self.root = root

    def create_topic(self, *, partitions):
        (self.root / "events").mkdir()
        for number in range(partitions):
            (self.root / "events" / f"{number}.ndjson").touch()
        return "events"

    def produce(self, topic, values):
        files = sorted((self.root / topic).iterdir())
        for number, path in enumerate(files):
            with path.open("ab") as file:
                file.writelines(value + b"\n" for value in values[number :: len(files)])

    def url(self, topic, **options):
        return f"ndjson:///{self.root / topic}?" + "&".join(f"{k}={v}" for k, v in options.items())


class TestNdjson(ConnectorConformance):
    acknowledges = False

    @pytest.fixture
    def broker(self, tmp_path):
        return Folders(tmp_path)


class TestNdjsonSink(SinkConformance):
    @pytest.fixture
    def destination(self, tmp_path):
        def rows():
            files = sorted(tmp_path.glob("out/*.ndjson"))
            return [json.loads(line) for path in files for line in path.read_bytes().splitlines()]

        return Destination(f"ndjson:///{tmp_path}/out", rows, metastore=f"sqlite:///{tmp_path}/meta.db")
