"""Taking in fills from CSV files, the public archives, other data folders and a poly_data folder."""
