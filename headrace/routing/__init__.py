"""One ingest into many tables or folders: an ordinary sink for each, all within the one transaction."""
