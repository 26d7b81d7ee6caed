"""Worked examples. Run one from the root as `python -m examples.NAME`."""
