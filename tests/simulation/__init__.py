"""Deterministic simulation: runners, pipelines and the metastore on virtual time, under faults from a seed.

The supervisor, the pipeline, the publisher, the table and handler sinks and the metastore's SQL are the
product's own. What is simulated is what lies around them: the event loop, processes, the metastore's thread,
the way to the database, and the broker. So it says nothing of the connectors, PostgreSQL or Parquet files.
"""
