"""Opening a run: its settings and services, and the folder's start, focus and kept days."""
