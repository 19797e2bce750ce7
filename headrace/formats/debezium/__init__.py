"""Debezium's change events, as JSON or as Avro."""
