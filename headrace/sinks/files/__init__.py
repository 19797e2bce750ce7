"""Local and S3 folders, and the Parquet writer."""
