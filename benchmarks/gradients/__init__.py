"""The problems and the solvers of `benchmarks/layer.py`."""
