"""Planning, fetching, deriving and verifying: the same code for every table."""
