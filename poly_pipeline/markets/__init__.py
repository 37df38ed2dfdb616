"""Gamma's markets: parsing, storing, walking its listings and looking up tokens."""
