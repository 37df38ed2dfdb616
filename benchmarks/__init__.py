"""Speed, memory and size at real scale: `make bench`."""
