"""Measurements on real servers. Run them from the repository's root, with `python -m`."""
