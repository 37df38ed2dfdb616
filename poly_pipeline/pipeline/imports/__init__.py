"""Imports of fills from CSV files, the public archives, other data folders and poly_data folders."""
