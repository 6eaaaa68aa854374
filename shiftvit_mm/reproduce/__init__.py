"""Reproduce the papers' tables. `run.py` has the entry points."""
