"""Fetching markets from Gamma: walking its listings, looking up tokens, and resolving the names that people type."""
