//! What is kept of large records from one Fetch to the next, on whatever connection that comes.

#[allow(dead_code)]
#[derive(Default)]
pub struct KeptProgress {}
