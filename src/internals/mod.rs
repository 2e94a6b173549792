//! The ways in for this repository's fuzzer and benchmarks. No promise covers them.

pub mod fuzz_targets;
#[cfg(feature = "internals")]
pub mod measuring;
