"""Everything that writes to a folder: runs, fetching, derived tables, imports, poly_data's files and checks."""
