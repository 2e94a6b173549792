"""A seeded campaign of faults on three real brokers, and its checker: docs/internals/faults.md."""
