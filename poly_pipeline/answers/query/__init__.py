"""Choosing rows, reading them, and the SQL views over them. Nothing here writes."""
