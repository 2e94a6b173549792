//! The way into the gate for `benches/`.
