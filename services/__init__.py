"""A real Kafka and a real PostgreSQL on loopback, for `make services`, tests and benchmarks."""
