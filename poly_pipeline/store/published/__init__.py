"""A published folder: files that are named by their digests, and a catalogue that says which make up a version."""
