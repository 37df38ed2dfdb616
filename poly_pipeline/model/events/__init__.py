"""One file for each event of the chain that is stored, the contracts that log them, and the decoders."""
