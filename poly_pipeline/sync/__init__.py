"""The work: plan what is missing, fetch and publish it, and derive what is stale."""
