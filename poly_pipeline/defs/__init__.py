"""Dagster's view of the pipeline. The work itself is in `steps.py`."""
