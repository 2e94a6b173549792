//! How long each kind of record has to stay in the state topic.

use super::holds::Holds;
use crate::format::state::acts::Act;
use crate::format::state::baselines::{AfterBacklog, Decision};
use crate::format::state::mark::{Mark, MarksCommitted};
use crate::format::state::permits::{Permit, PermitWithdrawn};
use crate::format::state::registry::{
    CompatibilityOverride, QuarantineOpened, QuarantineReleased, RegistryEdit, SubjectUsed,
};
use crate::format::state::{BrokersSeen, Kind, StoreInUse, check_optional, kind_of, snapshot};
use crate::gate::Baselines;
use crate::policy::Revision;

/// Those that are read from the topic itself, whatever snapshot follows them: the marks, and what
/// the audit trail tells of.
pub const LASTING_KINDS: [&str; 8] = [
    Act::KIND,
    Mark::KIND,
    MarksCommitted::KIND,
    Revision::KIND,
    Decision::KIND,
    AfterBacklog::KIND,
    Permit::KIND,
    PermitWithdrawn::KIND,
];
/// Beside those of the baselines and the holds.
const FOLDED: [&str; 7] = [
    RegistryEdit::KIND,
    BrokersSeen::KIND,
    QuarantineOpened::KIND,
    QuarantineReleased::KIND,
    CompatibilityOverride::KIND,
    SubjectUsed::KIND,
    StoreInUse::KIND,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeping {
    /// A snapshot holds all that it has done.
    Folded,
    /// The same, but the audit trail reads it too.
    FoldedAct,
    /// Only the audit trail reads it.
    Act,
    /// It stays as long as its dead letters do.
    Mark,
    /// It stays as long as its marks do.
    Committed,
    /// It stays until a later snapshot is complete.
    Snapshot,
    /// Its writer replaces or removes it. So it is with any optional kind that is not known here.
    Replaceable,
    /// No headgate wrote it, or it is a tombstone for a replaceable record.
    Unknown,
}

impl Keeping {
    pub fn of(key: &[u8], value: Option<&[u8]>) -> Self {
        match kind_of(key) {
            Act::KIND => Self::Act,
            Mark::KIND => Self::Mark,
            MarksCommitted::KIND => Self::Committed,
            kind if LASTING_KINDS.contains(&kind) => Self::FoldedAct,
            kind if FOLDED.contains(&kind)
                || Baselines::KINDS.contains(&kind)
                || Holds::KINDS.contains(&kind) =>
            {
                Self::Folded
            }
            kind if snapshot::KINDS.contains(&kind) => Self::Snapshot,
            kind if value.is_some_and(|it| check_optional(kind, it).is_ok()) => Self::Replaceable,
            _ => Self::Unknown,
        }
    }

    pub fn is_folded(self) -> bool {
        matches!(self, Self::Folded | Self::FoldedAct)
    }
}
