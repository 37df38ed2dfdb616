"""The answers that have several parts. Each report is one typed value, which a command or a page only lays out."""
