"""Turning a question into a plan, or into a refusal."""
