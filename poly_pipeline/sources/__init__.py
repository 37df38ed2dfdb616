"""The outside services: one file each, over one HTTP policy."""
