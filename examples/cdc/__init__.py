"""A replica of a busy PostgreSQL database, through Debezium: `make demo-cdc`."""
