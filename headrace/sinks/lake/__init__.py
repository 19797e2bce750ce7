"""What the Delta Lake and Iceberg sinks share. Each format only implements `table.LakeTable`."""
