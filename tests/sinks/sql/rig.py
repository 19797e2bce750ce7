"""A table sink on a real database, published to as the pipeline does."""

import json
from contextlib import suppress
from decimal import Decimal
from itertools import count

from headrace.contracts import Chunk, Envelope, FastPathMiss
from headrace.ingest import Plan
from headrace.sinks.sql.table import quote
from headrace_checkpoint import CheckpointDelta, Metastore


def chunk(payloads, *, at=0, keys=None, times=None, partition="orders/0"):
    """Dicts become JSON, and text becomes bytes."""
    payloads = [json.dumps(p) if isinstance(p, dict | list) else p for p in payloads]
    blanks = [None] * len(payloads)
    return Chunk(
        topic="orders",
        partition=partition,
        positions=[(at + index,) for index in range(len(payloads))],
        payloads=[p.encode() if isinstance(p, str) else p for p in payloads],
        messages=[Envelope(key, time) for key, time in zip(keys or blanks, times or blanks, strict=True)],
    )


class Rig:
    def __init__(self, url):
        self.url = url
        self.is_sqlite = url.startswith("sqlite")
        self._metastores = []
        self._names = count()
        self.metastore = self.connect()
        self.metastore.install()
        self.metastore.create("test", identity={}, topics={"orders": "first"}, positions={})

    def connect(self):
        self._metastores.append(Metastore(self.url))
        return self._metastores[-1]

    def close(self):
        for metastore in self._metastores:
            metastore.close()

    def sql(self, *statements):
        """Returns the rows of the last one."""
        with self.metastore.database.transaction():
            for statement in statements:
                cursor = self.metastore.database.connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def pick(self, *, sqlite, postgres):
        return sqlite if self.is_sqlite else postgres

    def fresh_name(self):
        return f"t{next(self._names)}"

    def sink(self, table="t", *, transform=None, apart=False, **options):
        """`apart` gives it a connection of its own, as another pipeline has."""
        return Feed(self, self.connect() if apart else self.metastore, {"table": table, **options}, transform)

    def rows(self, table="t"):
        """In the order of storage, with JSON columns parsed so that both databases give the same."""
        database = self.metastore.database
        with database.transaction(read_only=True):
            cursor = database.connection.cursor()
            if self.is_sqlite:
                types = dict(database.rows("SELECT name, type FROM pragma_table_info(?)", (table,)))
            else:
                from psycopg.types.json import set_json_loads

                set_json_loads(exact_json, cursor)
                types = {}
            cursor.execute(f"SELECT * FROM {quote(table)}")
            names = [column[0] for column in cursor.description]
            rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
        for name in (name for name, declared in types.items() if declared == "JSON_TEXT"):
            for row in rows:
                row[name] = row[name] and exact_json(row[name])
        return rows

    def column(self, name, table="t"):
        return [row[name] for row in self.rows(table)]

    def exists(self, table="t"):
        with self.metastore.database.transaction(read_only=True):
            return self.metastore.database.has_table(table)


def exact_json(text):
    return json.loads(text, parse_float=Decimal)


class Feed:
    def __init__(self, rig, metastore, options, transform):
        plan = Plan("pulsar://localhost/orders", rig.url, {"name": "test", "transform": transform, **options})
        self.metastore = metastore
        self.writer = plan.open_writer(metastore)
        self.sink = self.writer.sink
        self._next = 0

    def prepare(self, *chunks, may_stream=False):
        self.writer.prepare(chunks, self.metastore.load("test"), may_stream=may_stream)

    def commit(self, delta=None):
        """Returns the causes of the dead letters."""
        with self.metastore.publishing("test", CheckpointDelta(epoch=self.metastore.load("test").epoch)):
            self.written = self.writer.write(delta)
            self.metastore.dead_letters.add("test", self.written.dead_letters)
        return [letter.cause for letter in self.written.dead_letters]

    def publish(self, *chunks):
        with suppress(FastPathMiss):
            self.prepare(*chunks, may_stream=True)
            return self.commit()
        self.prepare(*chunks)
        return self.commit()

    def send(self, *payloads, **details):
        details.setdefault("at", self._next)
        self._next += len(payloads)
        return self.publish(chunk(payloads, **details))
