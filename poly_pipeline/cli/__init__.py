"""The poly-pipeline command."""
