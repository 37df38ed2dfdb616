"""What time a folder's tables hold, and which of their files are out of date."""
