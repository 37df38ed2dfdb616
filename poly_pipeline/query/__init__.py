"""Reading a data folder: DuckDB views and the pandas reader. Nothing here writes, or imports Dagster."""
