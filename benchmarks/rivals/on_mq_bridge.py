"""mq-bridge, from Kafka or NATS JetStream, as a route that runs wholly in Rust."""

from typing import Any

from mq_bridge import Route  # type: ignore[import-not-found]

from benchmarks.rivals.task import Task

# 4 is what its own `copy` command uses for bulk moves. NATS gives it only 200 messages at a time, and one
# worker that waits for each such COPY stores under 3,000 a second.
_WORKERS = {"kafka": 4, "nats": 32}


def source(task: Task) -> dict[str, Any]:
    if task.broker == "nats":
        stream = {"stream": task.topic, "subject": f"{task.topic}.>", "prefetch_count": 20 * task.batch}
        return {"nats": {"url": f"nats://{task.address}", **stream}}
    options = [[key, str(value)] for key, value in task.librdkafka().items()]
    group = {"group_id": task.name, "consumer_options": options}
    return {"kafka": {"url": task.address, "topic": task.topic, **group}}


def sink(task: Task) -> dict[str, Any]:
    if not task.to_table:
        folder = f"file://{task.place}/{task.name}"
        return {"object_store": {"url": folder, "format": "parquet", "compression": "zstd"}}
    table = {
        "url": task.place,
        "table": task.name,
        "bulk_copy": True,
        "max_connections": _WORKERS[task.broker],
    }
    if "jsonb" in task.columns.values():  # A query's tokens would make objects and arrays null.
        return {"sqlx": {**table, "columns": "auto"}}
    values = ", ".join(f"${{payload:{name}}}" for name in task.columns)
    insert = f"INSERT INTO {task.name} ({', '.join(task.columns)}) VALUES ({values})"
    return {"sqlx": {**table, "insert_query": insert}}


def main(task: Task) -> None:
    output = sink(task)
    if task.broker == "nats":
        output["middlewares"] = [{"buffer": {"max_messages": task.batch, "max_delay_ms": 20}}]
    route = {"input": source(task), "output": output, "batch_size": task.batch}
    # By default it gives up if it has not connected in 5 s.
    Route.from_config({**route, "concurrency": _WORKERS[task.broker], "startup_timeout_ms": 60_000}).run()


if __name__ == "__main__":
    main(Task.given())
