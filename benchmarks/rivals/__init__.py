"""What users would pick instead of Headrace, each set up for throughput. None promises exactly once.

Each runs in an environment of its own, pinned in `requirements/`, and is given a `Task`. Its working
directory is its own, and lasts through kills.
"""
