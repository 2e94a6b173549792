//! Who reads a topic: its consumer groups and sink connectors.
