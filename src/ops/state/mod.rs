//! The state topic's life cycle.
//!
//! | Module | Job |
//! |---|---|
//! | `backup` | Exporting the state, and importing it into a new topic |
//! | `loss` | Going on without a topic that was lost |
//! | `prune` | Writing snapshots, and removing the records that they stand for |

mod backup;
mod loss;
mod prune;

pub use self::backup::{Contents, export, import};
pub use self::loss::accept_loss;
pub use self::prune::keep_pruned;
