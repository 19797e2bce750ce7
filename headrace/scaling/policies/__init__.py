"""The policies that propose a number of pipelines."""
