"""Whether a folder is sound: the asset checks, `verify`, `status` and `doctor`."""
