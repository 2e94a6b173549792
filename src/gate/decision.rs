//! The verdict on a record whose key and value are both valid, where it depends on the event's place
//! in its table's history. The two sides are settled together.

use std::sync::Arc;

use super::adapting::Held;
use super::known::{Known, LastRewrite};
use super::rewrite::Adapted;
use super::status::{Action, TopicRules, first_event};
use super::{Event, Registration, Side, Verdict, Violation};
use crate::cdc::{Origin, dialect};
use crate::schema::{Rows, Schema};

/// The key and then the value, each with its schema and what is to be done with that. A side to which
/// no baseline applies is `None`.
type Sides<'k> = [Option<(&'k mut Known, Action)>; 2];

/// A record whose key and value are both valid.
pub struct ReadRecord<'a> {
    pub topic: TopicRules<'a>,
    pub event: &'a Event<'a>,
    pub read: &'a dialect::Event<'a>,
    pub adaptable: Option<(&'a [u8], Option<Rows>)>,
    pub registered: &'a dyn Fn(&Schema) -> Registration,
}

impl ReadRecord<'_> {
    /// If either side is refused, neither is recorded.
    pub fn decide(&self, key: Option<&mut Known>, value: Option<&mut Known>) -> Verdict {
        let (topic, event) = (&self.topic, self.read);
        let is_document = dialect::is_flattened_document(event);
        if is_document && let Some(record) = topic.close_a_change() {
            return Verdict::NeedsStateRecord(record);
        }
        let table = event.origin();
        let mut sides = [key, value].map(|known| {
            let known = known.filter(|it| !is_document || it.settled.is_some())?;
            let action = known.action(topic, &table, event);
            Some((known, action))
        });
        self.accept_a_key_of_new_columns(&mut sides);
        let (verdict, rewrite) = self.settle(&sides, table);
        if let (Some(rewrite), [_, Some((value, _))]) = (rewrite, &mut sides) {
            value.rewrite = Some(rewrite);
        }
        verdict
    }

    /// A table that had no key may gain one together with the columns that it is made of.
    fn accept_a_key_of_new_columns(&self, sides: &mut Sides<'_>) {
        if let [
            Some((key, key_action @ Action::OpenChange(_))),
            Some((value, Action::Accept(_))),
        ] = sides
            && self.had_no_key(key)
            && (self.topic.learned_baseline(Side::Value, &value.record_type))
                .is_some_and(|row| is_of_new_columns(&key.schema, &row))
        {
            *key_action = Action::BECOMES_LATEST;
        }
    }

    fn had_no_key(&self, key: &Known) -> bool {
        (self.topic.history(key.candidate())).is_some_and(|it| it.definition.is_no_key())
    }

    /// The verdict, and the rewrite that was made for the value, if one was.
    fn settle(&self, sides: &Sides<'_>, table: Origin) -> (Verdict, Option<LastRewrite>) {
        let (topic, event) = (&self.topic, self.read);
        let (mut refused, mut accepted) = ([None, None], Vec::new());
        for (refusal, side) in refused.iter_mut().zip(sides) {
            match side {
                None | Some((_, Action::Pass)) => {}
                Some((known, Action::Accept(accept))) => {
                    accepted.push((known.candidate(), *accept))
                }
                Some((known, Action::OpenChange(_))) => {
                    let record = topic.open_change(known.candidate(), first_event(event), None);
                    return (Verdict::NeedsStateRecord(record), None);
                }
                Some((_, Action::Refuse(violation))) => *refusal = Some(violation),
            }
        }
        if let Some(step) = self.by_permit(refused) {
            return (step, None);
        }
        let [key, value] = sides.each_ref().map(|it| it.as_ref().map(|it| &*it.0));
        let adapting = refused[1].and_then(|it| topic.change_of(it).filter(|it| topic.adapts(it)));
        let verdict = match (refused, adapting.zip(value)) {
            ([None, None], _) if accepted.is_empty() => Verdict::Pass,
            ([None, None], _) => {
                Verdict::NeedsStateRecord(topic.accept(&accepted, first_event(event)))
            }
            ([None, Some(violation)], Some((change, value))) => {
                return adapt(Held {
                    topic: self.topic,
                    event: self.event,
                    read: event,
                    key,
                    value,
                    payload: self.adaptable,
                    change,
                    violation,
                    place: topic.place(value.candidate(), table, event),
                    accepted,
                    registered: self.registered,
                });
            }
            // Both changes wait, and the one that adds the key's column is the one to report.
            ([Some(_), Some(of_value)], None) if key.is_some_and(|it| self.had_no_key(it)) => {
                Verdict::Violation(Arc::clone(of_value))
            }
            ([Some(violation), _] | [None, Some(violation)], _) => {
                Verdict::Violation(Arc::clone(violation))
            }
        };
        (verdict, None)
    }

    /// The next step towards approval, if each refusal is of a pending change that a permit covers.
    fn by_permit(&self, refused: [Option<&Arc<Violation>>; 2]) -> Option<Verdict> {
        let changes = refused.iter().flatten().map(|it| self.topic.change_of(it));
        let are_pending = refused != [None, None] && changes.clone().all(|it| it.is_some());
        are_pending.then(|| self.topic.by_permit(changes.flatten()))?
    }
}

/// Tries the last event's rewrite, if that was at the same place, before it makes another.
fn adapt(held: Held<'_, '_>) -> (Verdict, Option<LastRewrite>) {
    if let Some(((Some(last), rewrite), (payload, _))) =
        held.value.rewrite.as_ref().zip(held.payload)
        && (*last == held.place && held.accepted.is_empty())
        && let Ok(adapted) = Adapted::of(rewrite, held.event, payload, false)
    {
        return (Verdict::Adapted(adapted), None);
    }
    let verdict = held.verdict();
    let Verdict::Adapted(adapted) = &verdict else {
        return (verdict, None);
    };
    let is_placed = !held.holds_anywhere(adapted);
    let rewrite = (is_placed.then_some(held.place), adapted.rewrite.clone());
    (verdict, Some(rewrite))
}

/// Whether a key in plain JSON comes with the columns that it is made of. No earlier row can have
/// had those, so it counts as their addition.
pub fn is_of_new_columns(key: &Schema, earlier_row: &Schema) -> bool {
    let columns = key.columns().zip(earlier_row.columns());
    columns.is_some_and(|(key, row)| !key.shares_a_name_with(row))
}
