//! Why a large record cannot be given to its consumer.

use crate::format::content::Damage;
use crate::kafka::LinkError;

/// Why a record is not delivered.
pub enum RestoreError {
    /// It will be, in a later response.
    Later,
    /// It will be, once something is up again or set right.
    Fault(String),
    Damaged(Damage),
    Link(LinkError),
}

impl From<Damage> for RestoreError {
    fn from(damage: Damage) -> Self {
        match damage {
            Damage::Newer => Self::Fault(damage.to_string()),
            Damage::TooLarge => Self::Fault(
                "a batch can never fit in memory once inflated; raise --memory-budget".into(),
            ),
            _ => Self::Damaged(damage),
        }
    }
}
