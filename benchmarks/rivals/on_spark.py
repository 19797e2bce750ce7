"""Spark Structured Streaming, from Kafka into a Delta table, on one core as Headrace's one pipeline is."""

import json
import sys

from pyspark.sql import SparkSession  # type: ignore[import-not-found]
from pyspark.sql.functions import col, from_json  # type: ignore[import-not-found]

address, topic, table, columns, jars = sys.argv[1:]
settings = {
    "spark.driver.extraClassPath": jars,
    "spark.driver.memory": "2g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.parquet.compression.codec": "zstd",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # The defaults are for a cluster, and make each commit run dozens of tasks.
    "spark.sql.shuffle.partitions": "1",
    "spark.databricks.delta.snapshotPartitions": "1",
}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
schema = ", ".join(f"`{name}` {kind}" for name, kind in json.loads(columns).items())
source = {
    "kafka.bootstrap.servers": address,
    "kafka.max.poll.records": "10000",
    "subscribe": topic,
    "startingOffsets": "earliest",
    "maxOffsetsPerTrigger": "500000",
}
records = spark.readStream.format("kafka").options(**source).load()
rows = records.select(from_json(col("value").cast("string"), schema).alias("row")).select("row.*")
rows.writeStream.format("delta").option("checkpointLocation", "checkpoint").start(table).awaitTermination()
