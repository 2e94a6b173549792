"""Benchmarks on the rig. They print figures and assert only that the data arrived."""
