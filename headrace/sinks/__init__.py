"""Where records end up: a table, or a user's handler."""
