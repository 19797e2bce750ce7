"""Where pipelines run: in tasks, in processes or on Ray."""
