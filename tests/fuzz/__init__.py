"""Fuzzing with libFuzzer. `python -m tests.fuzz --help` says how."""
