"""Benchmarks. `python -m bench` runs them and rewrites the tables in docs/benchmarks.md."""
