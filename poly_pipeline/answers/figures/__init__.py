"""The answers that are one table each, such as trades, P&L or holders."""
