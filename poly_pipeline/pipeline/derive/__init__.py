"""Making the derived tables from their inputs, at the cost of what changed."""
