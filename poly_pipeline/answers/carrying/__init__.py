"""Each wallet's P&L by day. It comes from carrying all positions and prices forward, one day after another."""
