"""The benchmarks. Every module here is imported, so import heavy frameworks inside functions."""
