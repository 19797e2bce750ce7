"""The scaling policies and their rival on simulated loads. Run it with `python -m benchmarks.scaling`."""
