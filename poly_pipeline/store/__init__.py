"""Stored tables: parts, coverage, commits, the manifest and the state files. It knows no table by name."""
