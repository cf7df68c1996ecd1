"""Benchmarks of tensord beside its peers. tests/bench/run.sh runs them."""
