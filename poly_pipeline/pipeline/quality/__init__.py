"""The checks of a folder's health: the asset checks, `verify`, `status` and `doctor`."""
