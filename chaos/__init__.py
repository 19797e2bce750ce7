"""Real runners, servers and faults under a live producer. docs/evidence.md has the method and the results."""
