"""Compare samplers by sample efficiency: `python -m benchmarks.samplers --help`."""
