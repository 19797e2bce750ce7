"""Kafka Connect in standalone mode, with Debezium's connectors, and a PostgreSQL that they can follow."""

import http.client
import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from headrace.contracts import Url
from headrace.testing.servers import Kafka, Postgres, jvm
from headrace.testing.servers.process import Launch
from headrace.testing.servers.server import Server

VERSION, DEBEZIUM_VERSION = "4.1.1", "3.3.1.Final"
JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
_RUNTIME = (f"org.apache.kafka:connect-runtime:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")
# Each is fetched only by a worker that asks for it.
_PLUGINS = {
    "postgres": f"io.debezium:debezium-connector-postgres:{DEBEZIUM_VERSION}",
    "mysql": f"io.debezium:debezium-connector-mysql:{DEBEZIUM_VERSION}",
    "jdbc": f"io.debezium:debezium-connector-jdbc:{DEBEZIUM_VERSION}",
    "avro": "io.apicurio:apicurio-registry-utils-converter:2.6.2.Final",
}
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


class LogicalPostgres(Postgres):
    """PostgreSQL with logical decoding."""

    def __init__(self) -> None:
        super().__init__(backend="process")

    def _launch(self) -> Launch:
        launch = super()._launch()
        return replace(launch, command=[*launch.command, "--wal_level=logical"])


class Connect(Server):
    """A worker that runs `connectors`, by name. It keeps their offsets through `kill` and `start`."""

    def __init__(
        self,
        kafka: Kafka,
        connectors: Mapping[str, Mapping[str, object]],
        *,
        plugins: tuple[str, ...] = ("postgres",),
        flush_interval_ms: int = 60_000,
    ) -> None:
        super().__init__()
        self._kafka = kafka
        self._connectors = connectors
        self._plugins = plugins
        self._flush_interval_ms = flush_interval_ms

    def failures(self) -> list[str]:
        """The stack traces of the connectors and tasks that have failed."""
        return [part["trace"] for parts in self._parts() for part in parts if part["state"] == "FAILED"]

    def _java(self) -> list[str]:
        artifacts = [*_RUNTIME, *(_PLUGINS[name] for name in self._plugins)]
        listed = "".join(_DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts)
        name = "-".join(["connect", VERSION, DEBEZIUM_VERSION, *self._plugins])
        return jvm.java(name, f"<dependencies>{listed}</dependencies>")

    def _launch(self) -> Launch:
        return self.launch()

    def launch(self) -> Launch:
        """Its files and its command, for whoever wants to run it in another way."""
        worker = {
            "bootstrap.servers": self._kafka.address,
            "listeners": f"http://{self.address}",
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "offset.storage.file.filename": "offsets",
            "offset.flush.interval.ms": self._flush_interval_ms,
            "plugin.discovery": "service_load",
        }
        connectors = {
            f"{name}.json": json.dumps({"name": name} | {key: str(value) for key, value in settings.items()})
            for name, settings in self._connectors.items()
        }
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        return Launch(
            files={"worker.properties": jvm.properties(worker), **connectors},
            command=[*self._java(), main, "worker.properties", *connectors],
        )

    def _probe(self) -> None:
        if sum(len(parts) > 1 for parts in self._parts()) < len(self._connectors):
            raise ConnectionError("a connector has no task yet")

    def _parts(self) -> list[list[dict[str, Any]]]:
        with closing(http.client.HTTPConnection(self.address, timeout=30)) as connection:
            connection.request("GET", "/connectors?expand=status")
            found = json.load(connection.getresponse())
        return [[each["status"]["connector"], *each["status"]["tasks"]] for each in found.values()]


def postgres_connector(url: str, prefix: str, *, partitions: int = 3) -> dict[str, object]:
    """The settings with which Debezium follows a database, as the guide to replicas advises them."""
    database = Url.parse(url)
    host, _, port = database.hosts(5432)[0].rpartition(":")
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": host,
        "database.port": port,
        "database.user": database.username,
        "database.password": database.password,
        "database.dbname": database.path,
        "plugin.name": "pgoutput",
        "slot.name": prefix,
        "publication.name": prefix,
        "topic.prefix": prefix,
        "topic.creation.default.partitions": partitions,
        "topic.creation.default.replication.factor": 1,
        "skipped.operations": "none",
        "interval.handling.mode": "string",
        "value.converter": JSON_CONVERTER,
        "value.converter.replace.null.with.default": "false",
    }


def avro_converters(registry_url: str) -> dict[str, object]:
    """The settings that make a connector write Avro in Confluent's wire format, through Apicurio Registry."""
    settings = {
        "": "io.apicurio.registry.utils.converter.AvroConverter",
        ".apicurio.registry.url": registry_url.replace("/ccompat/v6", "/registry/v2"),
        ".apicurio.registry.auto-register": "true",
        ".apicurio.registry.as-confluent": "true",
        ".apicurio.registry.use-id": "contentId",
        ".apicurio.registry.headers.enabled": "false",
    }
    converters = {f"{part}.converter{key}": to for part in ("key", "value") for key, to in settings.items()}
    return {"schema.name.adjustment.mode": "avro", **converters}
