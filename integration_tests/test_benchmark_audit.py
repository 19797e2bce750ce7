"""The benchmark's audit of a PostgreSQL table."""

import json

import psycopg

from benchmarks.sinks import Tables
from tests.support.audits import DAMAGE, WORKLOAD


def test_it_names_each_kind_of_damage(postgres):
    found = {}
    with psycopg.connect(url := postgres.create_database(), autocommit=True) as connection:
        tables = Tables(url, connection)
        name = tables.create(WORKLOAD)
        for case, (damage, _) in DAMAGE.items():
            connection.execute(f"DELETE FROM {name}")
            insert = f"INSERT INTO {name} SELECT * FROM json_populate_recordset(NULL::{name}, %s)"
            connection.execute(insert, [json.dumps(damage(list(WORKLOAD.records())))])
            found[case] = tables.audit(name, WORKLOAD)
    assert found == {case: expected for case, (_, expected) in DAMAGE.items()}
