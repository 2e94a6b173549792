//! A pending change, and where it stands in its table's history.

use std::cmp::Ordering::Less;

use crate::cdc::{Origin, SourceInfo};
use crate::format::state::permits::Permit;
use crate::gate::tables::{self, Kept, Tables};
use crate::policy::Side;
use crate::schema::{Definition, Fingerprint, Format};

/// A refused schema that an operator can approve.
#[derive(Clone)]
pub struct Pending {
    pub id: String,
    pub topic: String,
    pub side: Side,
    pub record_type: String,
    pub definition: Definition,
    pub fingerprint: Fingerprint,
    /// When the state topic got it, in milliseconds since the epoch.
    pub first_seen_ms: i64,
    /// What the registry said, if it refused the schema.
    pub registry_refused: Option<String>,
    /// A rejected change no longer waits for anyone, but can still be approved.
    pub is_rejected: bool,
    /// Who approved it after its backlog, which a release has yet to drain.
    pub released_by: Option<String>,
    /// The permit that has been used on it, by which it has yet to be approved.
    pub permit: Option<Permit>,
    /// The ids of the permits that were in force when it came.
    pub(in crate::gate) open_permits: Vec<String>,
    /// The ids of the changes that waited then, and that no permit has approved since. Their events
    /// may have been held, and its own must not overtake those.
    pub(in crate::gate) earlier: Vec<String>,
    /// The baseline when it came, and that one's revision.
    pub(in crate::gate) opened_against: Option<Kept>,
    pub(in crate::gate) opened_at: u64,
    /// Of the first event that was refused.
    pub(in crate::gate) source: Option<SourceInfo>,
    /// Whether it was judged at that event's place in source order.
    pub(in crate::gate) is_placed: bool,
    pub(in crate::gate) is_from_snapshot: bool,
    /// Among the changes of all topics.
    pub(super) place_in_line: u64,
}

impl Pending {
    /// The source table of the first event that was refused, if that named one.
    pub fn origin(&self) -> Option<Origin> {
        (self.source.as_ref().map(SourceInfo::origin)).filter(|it| it.table.is_some())
    }

    /// Tables in plain JSON can have the same columns, and any table can lose its key. Every other
    /// schema names its own record type.
    pub(super) fn is_for(&self, side: Side, record_type: &str, fingerprint: Fingerprint) -> bool {
        let is_of_type = self.definition.format != Format::PlainJson
            || [record_type, ""].contains(&&*self.record_type);
        self.side == side && self.fingerprint == fingerprint && is_of_type
    }

    /// How many of its table's schemas come after it. An earlier release took each for the latest.
    pub(super) fn later(&self, tables: &Tables) -> usize {
        let table = self.origin().unwrap_or_default();
        let source = self.source.as_ref().filter(|_| self.is_placed);
        source.map_or(0, |source| {
            tables.schemas(&table).len() - tables.rank(&table, &source.source()).end()
        })
    }

    pub(super) fn is_before(&self, other: &Self) -> bool {
        let sources = self.source.as_ref().zip(other.source.as_ref());
        self.is_placed
            && self.origin() == other.origin()
            && sources.is_some_and(|(ours, theirs)| {
                tables::order(&ours.source(), &theirs.source()) == Some(Less)
            })
    }
}
