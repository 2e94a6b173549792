"""Real Kafka, Connect, database and headgate processes on loopback, for tests and for play."""
