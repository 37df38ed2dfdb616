"""Fake services on loopback, with the quirks of the real ones, for the demo, the tests and the benchmarks."""
