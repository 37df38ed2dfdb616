"""All that serves poly_data's users: its formats, its cursor, its CSV files, import and adoption."""
