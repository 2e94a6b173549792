//! The gate's answers where there is no event: a schema being registered, and the pending changes
//! that an operator reads and decides on.
//!
//! As everywhere, nothing takes effect until its [`Claim`] has come back through the ledger.

use std::sync::Arc;

use super::claim::{Decision, Record};
use super::ledger::Pending;
use super::standing::{Outcome, Topic};
use super::{Claim, Gate, Ledger, Side, Violation, reason};
use crate::cdc::Stamp;
use crate::policy::{Expected, Policy};
use crate::schema::protobuf::Outline;
use crate::schema::{Schema, Selector, printable};

/// What a topic's policy makes of a schema by itself.
#[derive(Debug, PartialEq)]
pub enum Admission {
    /// Its events would pass. The claim, if any, makes it the baseline ahead of its first event;
    /// left unwritten, that event does so instead.
    Accepted { baseline: Option<Claim> },
    /// Its events would be refused. The claim, if any, opens the pending change ahead of them.
    Refused {
        violation: Arc<Violation>,
        change: Option<Claim>,
    },
}

impl Gate {
    /// Judges a schema that a producer is about to use on one side of a topic.
    ///
    /// An earlier baseline is accepted, since only its events can tell whether they are history. A
    /// schema that cannot be read is refused as `malformed`, with no pending change.
    pub fn judge_schema(
        &self,
        topic: &str,
        policy: &Policy,
        ledger: &Ledger,
        side: Side,
        schema: &Schema,
    ) -> Admission {
        let topic = self.topic(topic, policy, ledger);
        let refused = |violation, change| Admission::Refused { violation, change };
        if policy.format == Expected::Bytes {
            return Admission::Accepted { baseline: None };
        }
        let invalid = match schema.unreadable() {
            Some(fault) => Some(reason::fault(side, &fault)),
            None if side == Side::Key || policy.format.admits(schema.format()) => None,
            None => Some(reason::unexpected_format(policy, schema.format())),
        };
        match invalid {
            Some(violation) if policy.allows(violation.rule) => {
                return Admission::Accepted { baseline: None };
            }
            Some(violation) => return refused(Arc::new(violation), None),
            None => {}
        }
        let stamp = Stamp::default();
        let in_use = topic.message_in_use(side, schema);
        let schema = in_use.as_deref().unwrap_or(schema);
        // Only a first event can tell which of a file's messages the topic carries.
        let is_guess = schema.outline().is_some_and(Outline::offers_a_choice)
            && topic.lineage(side, schema).is_none();
        match topic.standing(side, schema).for_event(stamp) {
            Outcome::Pass | Outcome::Date => Admission::Accepted { baseline: None },
            Outcome::Move if is_guess => Admission::Accepted { baseline: None },
            Outcome::Move => Admission::Accepted {
                baseline: Some(topic.move_baselines(vec![topic.move_to(side, schema)], stamp)),
            },
            Outcome::Open(violation) => refused(
                Arc::clone(violation),
                Some(topic.open_change(side, schema, stamp, None)),
            ),
            Outcome::Refuse(violation) => refused(Arc::clone(violation), None),
        }
    }

    /// The claim that holds a schema's records on one side of a topic until an approval, because
    /// the registry refused it with the words `said`. `None` if that is already recorded.
    ///
    /// Records are matched by the schema that the registry serves for their id. White space and
    /// key order in JSON aside, `schema` has to be that text, not the producer's.
    pub fn refused_by_registry(
        &self,
        topic: &str,
        policy: &Policy,
        ledger: &Ledger,
        side: Side,
        schema: &Schema,
        said: &str,
    ) -> Option<Claim> {
        let topic = self.topic(topic, policy, ledger);
        let in_use = topic.message_in_use(side, schema);
        let schema = in_use.as_deref().unwrap_or(schema);
        let is_held = topic
            .history
            .refused_by_registry(side, schema.fingerprint())
            .is_some();
        let is_approved = topic.lineage(side, schema).is_some_and(|lineage| {
            lineage.baseline.by_operator && lineage.baseline.fingerprint == schema.fingerprint()
        });
        (!is_held && !is_approved)
            .then(|| topic.open_change(side, schema, Stamp::default(), Some(printable(said, 600))))
    }

    /// A pending change against today's baseline, as one line for each difference, gravest first.
    pub fn describe(&self, ledger: &Ledger, change: &Pending) -> Vec<String> {
        let lineage = ledger
            .history(&change.topic)
            .lineage(change.side, &change.record_type);
        let schema = Schema::new(change.definition.clone());
        let changes = lineage
            .map(|lineage| self.changes(lineage, &schema))
            .unwrap_or_default();
        changes.iter().map(ToString::to_string).collect()
    }
}

impl Topic<'_> {
    /// A registration is of a whole Protobuf file. This is the message of it that the baseline is
    /// of, where that is not the first.
    fn message_in_use(&self, side: Side, file: &Schema) -> Option<Arc<Schema>> {
        let outline = file.outline()?;
        let baseline = &self.history.lineage(side, "")?.definition;
        let name = match &baseline.message {
            Some(name) => name.clone(),
            None => Schema::new(baseline.clone()).outline()?.first()?.to_owned(),
        };
        let name = outline.select(&Selector::Name(name))?;
        (Some(name) != outline.first()).then(|| self.gate.later_message(file, name))
    }
}

impl Pending {
    /// Rows get other keys once this is approved, and their old keys stay on the topic.
    pub fn changes_key(&self) -> bool {
        self.side == Side::Key
    }

    /// The claim that makes this schema the baseline. Applying it twice does no harm.
    pub fn approve(&self, by: &str) -> Claim {
        self.decide(true, by)
    }

    /// The claim that takes this change off the waiting list. Its records stay refused.
    pub fn reject(&self, by: &str) -> Claim {
        self.decide(false, by)
    }

    fn decide(&self, approved: bool, by: &str) -> Claim {
        let (id, topic) = (self.id.clone(), self.topic.clone());
        Decision {
            id,
            topic,
            approved,
            by: printable(by, 200),
        }
        .into_claim()
    }
}
