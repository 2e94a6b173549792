"""Real Kafka, Connect, PostgreSQL and headgate processes on loopback, for tests and for play."""
