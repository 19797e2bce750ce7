"""How Spark and Iceberg's Kafka Connect sink are fetched and started."""

import json
import shutil
from pathlib import Path

import pyarrow as pa

from benchmarks.contenders import Rival
from benchmarks.workload import Workload
from headrace.testing import Kafka
from headrace.testing.servers import jvm
from headrace.testing.servers.server import HOST, free_port, fresh_name
from tests.support.lakes import IcebergLake
from tests.support.servers import connect, iceberg_rest

SPARK_VERSION, DELTA_VERSION = "4.2.0", "4.4.1"
_SPARK = Rival("Spark", "spark", "on_spark", ends=False)
_SPARK_ARTIFACTS = (
    f"org.apache.spark:spark-sql-kafka-0-10_2.13:{SPARK_VERSION}",
    f"io.delta:delta-spark_4.2_2.13:{DELTA_VERSION}",
)
# Spark has the others itself, in other versions.
_SPARK_JARS = ("delta-", "unitycatalog-", "spark-sql-kafka", "spark-token", "kafka-clients", "commons-pool2")
_CONNECT_ARTIFACTS = (
    f"org.apache.kafka:connect-runtime:{connect.VERSION}",
    "org.slf4j:slf4j-simple:1.7.36",
    f"org.apache.iceberg:iceberg-kafka-connect:{iceberg_rest.VERSION}",
    f"org.apache.iceberg:iceberg-parquet:{iceberg_rest.VERSION}",
    *iceberg_rest.CATALOG_ARTIFACTS,
)
_ARROW = {"bigint": pa.int64(), "string": pa.string(), "timestamp": pa.timestamp("us", "UTC")}


def spark_jars() -> str:
    name = f"spark-{SPARK_VERSION}-delta-{DELTA_VERSION}"
    folder = Path(jvm.java(name, iceberg_rest.dependencies(_SPARK_ARTIFACTS))[-1]).parent
    return ":".join(str(jar) for jar in sorted(folder.iterdir()) if jar.name.startswith(_SPARK_JARS))


def connect_jars() -> str:
    name = f"connect-{connect.VERSION}-iceberg-{iceberg_rest.VERSION}"
    return jvm.java(name, iceberg_rest.dependencies(_CONNECT_ARTIFACTS))[-1]


def spark(kafka: Kafka, topic: str, workload: Workload, table: Path) -> list[str]:
    python = str(_SPARK.python())
    program = ["-m", "benchmarks.rivals.on_spark", kafka.address, topic, str(table)]
    variables = [f"SPARK_LOCAL_IP={HOST}", f"PYSPARK_PYTHON={python}"]
    return ["env", *variables, python, *program, json.dumps(_columns(workload)), spark_jars()]


def iceberg_sink(kafka: Kafka, topic: str, workload: Workload, lake: IcebergLake, folder: Path) -> list[str]:
    """It gets its table ready made, since it leaves out a column whose first value is null."""
    lake.create(pa.schema([(name, _ARROW[kind]) for name, kind in _columns(workload).items()]))
    worker = {
        "bootstrap.servers": kafka.address,
        "listeners": f"http://{HOST}:{free_port()}",
        "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "value.converter": connect.JSON_CONVERTER,
        "value.converter.schemas.enable": "false",
        "offset.storage.file.filename": "offsets",
        "plugin.discovery": "service_load",
        "consumer.max.poll.records": 10_000,
    }
    sink = {
        "name": fresh_name("sink"),
        "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
        "topics": topic,
        "iceberg.tables": lake.identifier,
        "iceberg.catalog": "lake",
        "iceberg.catalog.catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "iceberg.catalog.uri": lake.settings["uri"].replace("sqlite:///", "jdbc:sqlite:"),
        "iceberg.catalog.warehouse": lake.settings["warehouse"],
        "iceberg.kafka.bootstrap.servers": kafka.address,
        "iceberg.control.topic": kafka.create_topic(partitions=1),
        "iceberg.control.commit.interval-ms": 10_000,
    }
    files = {"worker.properties": worker, "sink.properties": sink}
    for name, settings in files.items():
        (folder / name).write_text(jvm.properties(settings))
    # Not the tests' flags, which would deny it the optimising compiler.
    flags = ["-Xms256m", "-Xmx2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    return [shutil.which("java") or "java", *flags, "-cp", connect_jars(), main, *files]


def _columns(workload: Workload) -> dict[str, str]:
    kinds = {name: kind.replace("text", "string") for name, kind in workload.columns.items()}
    return kinds | {"time_hour": "timestamp"}
