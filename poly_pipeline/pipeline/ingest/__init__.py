"""Planning what is missing, fetching it and committing it. The same code serves every event."""
