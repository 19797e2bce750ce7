"""The runner: `Service`, and the supervisor of each ingest."""
