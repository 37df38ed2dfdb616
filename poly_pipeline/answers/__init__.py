"""The `Reader`, and the answers that it shares with the commands and the explorer. Nothing here writes."""
