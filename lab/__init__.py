"""Real servers on loopback, for the tests, the benchmarks and the demo. Not part of the wheel."""
