//! headgate's own producers. The proxy writes clients' records on their own connections instead.

mod dead_letters;
mod idempotent;
mod segments;
mod state;
mod transactional;

pub use self::dead_letters::{DeadLetterWriter, LetterOrder};
pub use self::segments::Segments;
pub use self::state::StateWriter;
pub use self::transactional::TransactionalWriter;
