"""Reading ABI-encoded logs. It is a subpackage so that the search for events does not load numpy and pyarrow."""
