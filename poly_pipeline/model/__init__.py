"""What the lake can hold: chain events, derived tables, their schemas and a focus. Nothing here opens a file."""
