"""Planning what is missing, fetching it and committing it: the same code for every event."""
