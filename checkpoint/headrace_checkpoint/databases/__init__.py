"""The databases that can hold a metastore: SQLite and PostgreSQL."""
