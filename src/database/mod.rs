//! The source database and a sink's, which headgate only reads.

pub mod binlog;
pub mod catalog;
mod error;
pub mod mysql;
mod position;
pub mod postgres;
mod session;

pub use self::error::DatabaseError;
pub use self::session::{Database, Session, TextRow};
