"""Everything that reads a folder to answer a question. Nothing here writes to it.

A `Question` becomes a `Plan` or is refused. A `Session` then reads the plan's rows, and opens at most one database.
`asking.py` has the way from the one to the other.
"""
