"""Status, metrics and health."""
