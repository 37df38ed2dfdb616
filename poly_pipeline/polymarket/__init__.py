"""Pure rules: what the logs and listings mean, and the tables made of them. No I/O."""
