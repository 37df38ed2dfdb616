"""Made-up services on loopback that keep the real ones' traps: for the demo, the tests and the benchmarks."""
