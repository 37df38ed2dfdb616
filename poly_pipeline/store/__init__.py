"""The data folder: parts and coverage, the cursor, the markets table and the CSV files."""
