"""A Django app that bills the orders of a topic."""
