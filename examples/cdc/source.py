"""The database that is followed: pgbench's tables, and some with awkward types, keys and changes."""

import random
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import psycopg

from headrace.testing.servers.postgres import installed_programs

# Each column's type, and the values that it is given.
AWKWARD: dict[str, list[str]] = {
    "smallint": ["-32768", "7"],
    "bigint": ["9223372036854775807", "-9007199254740993"],
    "real": ["0.1", "NaN", "-Infinity", "3.4028235e38", "1e-45", "2.2856919e9"],
    "double precision": ["0.1", "NaN", "Infinity", "5e-324", "1.7976931348623157e308"],
    "numeric(12,2)": ["12.50", "-9999999999.99", "0"],
    "numeric": ["100", "0.000000000000000000000000000001", "-" + "9" * 60 + ".5"],
    "boolean": ["true", "false"],
    "text": ["", "007", "null", "2026-01-31T09:00:00Z", "tab\tquote'\"back\\slash\nżółć 🐟"],
    "character(4)": ["a"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "jsonb": ['{"a": 1.10, "b": [null, 123456789012345678901234567890]}', "null", '"text"', "[]"],
    "bytea": ["\\x", "\\x00ff5c"],
    "date": ["2026-01-31", "infinity", "-infinity", "12345-03-15", "0001-01-01"],
    "time": ["00:00", "23:59:59.999999", "24:00"],
    "time(3)": ["01:02:03.456"],
    "time with time zone": ["01:02:03.5+00"],
    "timestamp": ["2026-01-31 09:00:00.000001", "1969-12-31 23:59:59.5", "infinity", "12345-03-15 01:02:03"],
    "timestamp(3)": ["2026-01-31 09:00:00.001", "-infinity"],
    "timestamp with time zone": ["2026-01-31 09:00:00.000001+05:30", "infinity", "12345-03-15 01:02:03+00"],
    "interval": ["1 year 2 mons -3 days 04:05:06.789", "-00:00:00.5"],
    "bit(9)": ["000000110", "100000000"],
    "mood": ["sad", "ok"],
    "inet": ["10.0.0.1/8"],
    "point": ["(1.5,-2)"],
    "hstore": ["a=>1, b=>NULL"],
    "integer[]": ["{}", "{1,NULL,3}"],
    "text[]": ['{"a b",NULL,"NULL","q\\"{,}"}'],
    "numeric(5,2)[]": ["{1.50,-0.01}"],
    "double precision[]": ["{1.5,NaN,-Infinity}"],
    "uuid[]": ["{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"],
    "timestamp[]": ['{"2026-01-31 09:00:00.000001",NULL}'],
    "jsonb[]": ['{"{\\"a\\": 1}","null"}'],
    "bytea[]": ['{"\\\\x00ff"}'],
}
# Debezium's snapshot reads these in the Julian calendar, so only the stream gets them.
ANCIENT = {
    "date": "0044-03-15 BC",
    "timestamp": "0044-03-15 01:02:03.5 BC",
    "timestamp with time zone": "0044-03-15 01:02:03.5+00 BC",
}
_TOASTED = {
    "body text": "repeat(md5(random()::text), 160)",
    "scan bytea": "repeat(md5(random()::text), 160)::bytea",
    "details jsonb": "jsonb_build_object('a', repeat(md5(random()::text), 160))",
    "tags hstore": "hstore('a', repeat(md5(random()::text), 160))",
    "counts integer[]": "array_fill((random() * 100)::integer, ARRAY[1000])",
    "words text[]": "array_fill(md5(random()::text), ARRAY[160])",
}
_ROWS = 40


class Shop:
    def __init__(self, url: str, *, accounts: int, seed: int) -> None:
        self.url = url
        self._random = random.Random(seed)
        self._pgbench("--initialize", "--quiet").check_returncode()
        self._connection = psycopg.connect(url, autocommit=True, cursor_factory=psycopg.ClientCursor)
        self._next_document = _ROWS
        self.sql("DELETE FROM pgbench_accounts WHERE aid > %s", accounts)
        self.sql("CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('sad', 'ok')")
        columns = ", ".join(f'"a {name}" {name}' for name in AWKWARD)
        self.sql(f"CREATE TABLE awkward (id integer PRIMARY KEY, {columns})")
        self.sql("INSERT INTO awkward (id) VALUES (0)")
        self.sql(f"CREATE TABLE documents (id bigint PRIMARY KEY, reads integer, {', '.join(_TOASTED)})")
        for column in _TOASTED:
            self.sql(f"ALTER TABLE documents ALTER {column.split()[0]} SET STORAGE EXTERNAL")
        self.sql(
            'CREATE TABLE lines ("order" uuid, day date, price numeric(6,2), PRIMARY KEY (day, "order"))'
        )
        self.sql("CREATE TABLE notes (id serial PRIMARY KEY)")
        for number in range(1, _ROWS):
            self._write_awkward(number, is_streamed=False)
            self._write_document(number)
            self._write_line()

    def close(self) -> None:
        self._connection.close()

    def sql(self, statement: str, *values: object) -> list[tuple[object, ...]]:
        cursor = self._connection.execute(statement.encode(), values or None)
        return cursor.fetchall() if cursor.description else []

    @contextmanager
    def busy(self, per_s: int) -> Iterator[None]:
        """Run pgbench, which starts with a truncate, and keep changing the other tables."""
        stop, errors = threading.Event(), list[Exception]()

        def keep_changing() -> None:
            try:
                while not stop.wait(10 / per_s):
                    self.change()
            except Exception as error:
                errors.append(error)

        command = [str(installed_programs() / "pgbench"), "--client=4", f"--rate={per_s}", "--time=3600"]
        pgbench = subprocess.Popen([*command, self.url], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        (thread := threading.Thread(target=keep_changing)).start()
        try:
            yield
            if pgbench.poll() is not None:
                raise RuntimeError(f"pgbench has ended with status {pgbench.returncode}")
        finally:
            stop.set()
            pgbench.kill()
            pgbench.wait()
            thread.join()
        if errors:
            raise errors[0]

    def position(self) -> object:
        return self.sql("SELECT pg_current_wal_lsn()")[0][0]

    def write_note(self) -> int:
        [(number,)] = self.sql("INSERT INTO notes DEFAULT VALUES RETURNING id")
        return cast(int, number)

    def is_captured(self, position: object) -> bool:
        """Connect tells a slot what Kafka has only once a later change has come, so this makes one."""
        self.write_note()
        query = "SELECT bool_and(coalesce(confirmed_flush_lsn >= %s, false)) FROM pg_replication_slots"
        return self.sql(query, position) == [(True,)]

    def change(self, *, needs_envelope: bool = True) -> None:
        """One of each kind. Truncates, and new keys for large rows, need the order that an envelope gives."""
        pick = self._random.randrange
        self._write_awkward(pick(1, _ROWS), is_streamed=True)
        self._write_line()
        one = "(SELECT id FROM documents ORDER BY random() LIMIT 1)"
        self.sql(f"UPDATE documents SET reads = reads + 1 WHERE id = {one}")
        self._next_document += 1
        match pick(8):
            case 0 | 1 if needs_envelope:
                self.sql(f"UPDATE documents SET id = %s WHERE id = {one}", self._next_document)
            case 2:
                self.sql(f"DELETE FROM documents WHERE id = {one}")
                self._write_document(self._next_document)
            case 3:
                self.sql("DELETE FROM awkward WHERE id = %s", pick(_ROWS))
            case 4:
                self.sql("DELETE FROM lines WHERE price = (SELECT min(price) FROM lines)")
            case 6 | 7:
                self.sql("UPDATE lines SET day = day + 1 WHERE price = (SELECT max(price) FROM lines)")
            case 5 if needs_envelope and pick(10) == 0:
                self.sql("TRUNCATE lines")
                self._write_line()

    def _pgbench(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([installed_programs() / "pgbench", *arguments, self.url], capture_output=True)

    def _write_awkward(self, number: int, *, is_streamed: bool) -> None:
        values = [
            self._random.choice([None, *given, ANCIENT.get(name) if is_streamed else given[0]])
            for name, given in AWKWARD.items()
        ]
        names, marks = ", ".join(f'"a {name}"' for name in AWKWARD), ", ".join(["%s"] * len(values))
        statement = f"INSERT INTO awkward (id, {names}) VALUES (%s, {marks}) ON CONFLICT (id) DO UPDATE"
        self.sql(f"{statement} SET ({names}) = ({marks})", number, *values, *values)

    def _write_document(self, number: int) -> None:
        self.sql(f"INSERT INTO documents VALUES (%s, 0, {', '.join(_TOASTED.values())})", number)

    def _write_line(self) -> None:
        self.sql("INSERT INTO lines VALUES (gen_random_uuid(), current_date, random() * 1000)")
