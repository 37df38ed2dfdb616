"""Publishing a folder to a path or a bucket. `store/published/` has the format, and reads it."""
