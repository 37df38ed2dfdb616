"""The DuckDB database of an answer: its inputs, its views, and the limits on a query from outside."""
