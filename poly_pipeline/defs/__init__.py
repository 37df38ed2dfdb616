"""Dagster's view of the pipeline. The work itself is in `engine`."""

import gc

# The imports that follow make many objects that last. Python's default would walk them, and Dagster's, many times.
gc.set_threshold(100_000)
