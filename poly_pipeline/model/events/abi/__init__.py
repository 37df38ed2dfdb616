"""Reading ABI-encoded logs. It needs numpy and pyarrow, so it lies where the search for events does not load it."""
