"""poly_data's formats, cursor and CSV files."""
