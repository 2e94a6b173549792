//! Whether what a topic shows allows a letter to be written.

pub mod truncate;

/// What a job keeps between its turns.
#[derive(Default)]
pub struct Learned {}
