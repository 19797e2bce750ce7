"""Real runners, servers and faults under a live producer. See docs/explanation/evidence.md."""
