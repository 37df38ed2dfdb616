"""Summing the fills from before a folder's start into its opening positions, without keeping them."""
