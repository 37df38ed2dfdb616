"""Looking up stored rows by key: the table of markets, and the reference data that recipes read."""
