//! The source database, which headgate only reads.

pub mod postgres;
