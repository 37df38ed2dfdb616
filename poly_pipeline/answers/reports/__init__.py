"""The answers that have several sections. Each report is one typed value, which a command or a page only lays out."""
