"""Parses Avro schemas, and resolves their names."""
