"""A seeded campaign of faults on three real brokers, and its checker. See docs/internals/faults.md."""
