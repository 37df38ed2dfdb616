"""The files that are kept for compatibility with poly_data: its CSV files, their formats, and its cursor."""
