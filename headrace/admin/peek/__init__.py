"""Looking at records, and at what an ingest would make of them, with no trace at either end."""
