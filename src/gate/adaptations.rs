//! Whether the events of a refused schema can be adapted, and to which schema.
//!
//! The schema that is written is one that the policy accepts, so it becomes the baseline as any
//! additive change does. A change on top of an adapted one, or its rollback, is then adapted in turn.

use std::sync::Arc;

use super::baselines::Pending;
use super::comparison::{Place, refused};
use super::history::{Accepted, BaselineHistory};
use super::status::TopicRules;
use super::tables::Kept;
use super::{Gate, Side, TopicBaselines};
use crate::cdc;
use crate::policy::Policy;
use crate::schema::{
    Adaptation, Change, ChangeKind, ColumnRules, Definition, Fingerprint, Format, Obstacle, Rows,
    Schema, Unpaired,
};
use crate::text::printable;

type Adaptable = Result<Arc<Adaptation>, Vec<Obstacle>>;
/// What comes of two schemas, before the topic's other changes are looked at.
pub type Attempt = Arc<(Adaptable, Unpaired)>;
type Version<'a> = (Fingerprint, &'a Definition);

/// All that an adaptation is made from.
#[derive(PartialEq, Eq, Hash)]
pub struct AdaptationKey {
    old: Fingerprint,
    new: Fingerprint,
    /// Only plain JSON has its rows where its schema does not say.
    rows: Option<Rows>,
    rules: Arc<ColumnRules>,
    accepted: Vec<ChangeKind>,
}

impl Gate {
    /// Why events of `new` cannot be adapted for consumers of `old`, if they cannot.
    pub(super) fn obstacles(&self, policy: &Policy, old: &Schema, new: &Schema) -> Vec<Obstacle> {
        let [old, new] = [old, new].map(|it| (it.fingerprint(), it.definition()));
        let found = self.adaptation(policy, old, new, None, &|_, _| false);
        found.err().unwrap_or_default()
    }

    /// Whether the events of a pending change are adapted. `None` unless the policy would try, and
    /// otherwise what stands in the way.
    pub fn obstacles_of(
        &self,
        policy: &Policy,
        baselines: &TopicBaselines,
        change: &Pending,
    ) -> Option<Vec<Obstacle>> {
        let topic = self.topic(&change.topic, policy, baselines);
        let history = baselines.history(change.side, &change.record_type);
        let history = history.filter(|_| topic.adapts(change))?;
        if !change.record_type.is_empty() && !policy.several_types {
            return Some(vec![Obstacle::whole(NO_ROWS)]);
        }
        let place = Place {
            table: change.origin().unwrap_or_default(),
            rank: Some(usize::MAX..=usize::MAX),
            ..Place::default()
        };
        let new = (change.fingerprint, &change.definition);
        let targets = topic.targets(history, &place, change).into_iter();
        let tried = targets.map(|old| topic.adaptation(&old, new, &change.record_type, None));
        Some(tried.reduce(Result::or)?.err().unwrap_or_default())
    }

    /// A change to adapt whose schema is the first that its topic has shown. What consumers have is
    /// then the latest version of the subject that it was kept out of.
    pub fn lacks_baseline(&self, policy: &Policy, baselines: &TopicBaselines) -> Option<Pending> {
        let is_first = |it: &&Pending| {
            (policy.adapts(it.side) && it.registry_refused.is_some())
                && baselines.history(it.side, &it.record_type).is_none()
        };
        baselines.waiting().find(is_first).cloned()
    }

    /// `are_apart` says of a dropped and an added column whether they are known to be two.
    fn adaptation(
        &self,
        policy: &Policy,
        old: Version<'_>,
        new: Version<'_>,
        rows: Option<Rows>,
        are_apart: &dyn Fn(&str, &str) -> bool,
    ) -> Adaptable {
        let accepts = |kind: &ChangeKind| policy.refuses_kind(Side::Value, *kind).is_none();
        let accepted = ChangeKind::ALL.into_iter().filter(accepts).collect();
        let (made, unpaired) = &*self.attempt(policy, old, new, rows, accepted);
        let renames = possible_renames(unpaired, are_apart);
        let is_new = |it: &&Obstacle| renames.iter().all(|named| named.path != it.path);
        match made {
            Ok(adaptation) if renames.is_empty() => Ok(adaptation.clone()),
            Ok(_) => Err(renames),
            Err(others) => Err(renames
                .iter()
                .chain(others.iter().filter(is_new))
                .cloned()
                .collect()),
        }
    }

    /// To the written schema as a registry serves it, which is added to no further.
    pub(super) fn adaptation_to(
        &self,
        policy: &Policy,
        served: &Schema,
        new: &Schema,
    ) -> Adaptable {
        let [old, new] = [served, new].map(|it| (it.fingerprint(), it.definition()));
        let adaptation = self.attempt(policy, old, new, None, Vec::new()).0.clone()?;
        let is_served = adaptation.written().fingerprint() == old.0;
        let otherwise = || {
            vec![Obstacle::whole(
                "the registry serves another schema than it took",
            )]
        };
        is_served.then_some(adaptation).ok_or_else(otherwise)
    }

    fn attempt(
        &self,
        policy: &Policy,
        old: Version<'_>,
        new: Version<'_>,
        rows: Option<Rows>,
        accepted: Vec<ChangeKind>,
    ) -> Attempt {
        let key = AdaptationKey {
            old: old.0,
            new: new.0,
            rows,
            rules: policy.columns.clone(),
            accepted,
        };
        self.adaptations.get(&key).unwrap_or_else(|| {
            let made = Arc::new(make(policy, [old.1, new.1], &key));
            let weight = match &made.0 {
                Ok(adaptation) => adaptation.weight_bytes(),
                // Its unpaired columns are among the schemas' own.
                Err(_) => old.1.text_bytes() + new.1.text_bytes(),
            };
            self.adaptations.insert(key, made.clone(), weight);
            made
        })
    }
}

pub const NO_ROWS: &str = "headgate does not rewrite events of this source";

fn make(
    policy: &Policy,
    definitions: [&Definition; 2],
    key: &AdaptationKey,
) -> (Adaptable, Unpaired) {
    let never = |why: &str| (Err(vec![Obstacle::whole(why)]), Unpaired::default());
    let [old, new] = definitions.map(|it| Arc::new(Schema::new(it.clone())));
    if (cdc::changes(&old, &new).iter()).any(|it| it.kind == ChangeKind::FormatChanged) {
        return never("a change of format is never adapted");
    }
    let Some(rows) = key.rows.or_else(|| cdc::rows_of(&new)) else {
        return never(NO_ROWS);
    };
    let accepts = |kind| key.accepted.contains(&kind);
    let (made, unpaired) = Adaptation::new(old.clone(), new, rows, &key.rules, &accepts);
    let obstacle = |it: Change| Obstacle {
        what: format!("{it} even in the adapted schema, which the policy does not allow"),
        path: it.path,
    };
    let if_accepted = |made: Adaptation| match refused(
        policy,
        Side::Value,
        &cdc::changes(&old, made.written()),
    ) {
        refused if refused.is_empty() => Ok(Arc::new(made)),
        refused => Err(refused.into_iter().map(obstacle).collect()),
    };
    (made.and_then(if_accepted), unpaired)
}

fn paths_of(changes: &[Change], is_wanted: impl Fn(ChangeKind) -> bool) -> Vec<&str> {
    let wanted = changes.iter().filter(|it| is_wanted(it.kind));
    wanted.map(|it| &*it.path).collect()
}

fn dropped(changes: &[Change]) -> Vec<&str> {
    paths_of(changes, |kind| kind == ChangeKind::FieldRemoved)
}

fn added(changes: &[Change]) -> Vec<&str> {
    use ChangeKind::{OptionalFieldAdded, RequiredFieldAdded};
    paths_of(changes, |kind| {
        matches!(kind, OptionalFieldAdded | RequiredFieldAdded)
    })
}

/// Null in a column that was only renamed would hide its values from consumers.
fn possible_renames(unpaired: &Unpaired, are_apart: &dyn Fn(&str, &str) -> bool) -> Vec<Obstacle> {
    const MAX_NAMED: usize = 20;
    let obstacle = |old: &String| {
        let new = unpaired.added.iter().find(|new| !are_apart(old, new))?;
        let [from, to] = [old, new].map(|it| toml::Value::from(printable(it, 128)));
        Some(Obstacle {
            path: old.to_owned(),
            what: format!(
                "`{old}` went as `{new}` came, which may be a rename. If it is, set \
                 renamed = {{ {from} = {to} }}"
            ),
        })
    };
    unpaired
        .dropped
        .iter()
        .filter_map(obstacle)
        .take(MAX_NAMED)
        .collect()
}

impl TopicRules<'_> {
    /// Whether the policy asks for the events of a change to be adapted.
    pub fn adapts(&self, change: &Pending) -> bool {
        // Only an operator can lift a refusal that is the registry's alone.
        let breaks_a_rule = |old: &Kept| {
            let changes = self
                .gate
                .diff(old.as_ref(), (change.fingerprint, &change.definition));
            changes
                .iter()
                .any(|it| self.policy.refuses(Side::Value, it).is_some())
        };
        let before = || (change.opened_against.clone()).or_else(|| self.schemas.before(change));
        (self.policy.adapts(change.side) && !change.is_rejected)
            && (change.registry_refused.is_none() || before().as_ref().is_some_and(breaks_a_rule))
    }

    /// The schemas that an event at this place may be adapted to, in the order of preference.
    ///
    /// One is its table's own. The other is what an operator has approved since that. While several
    /// changes are approved one by one, the table's own keeps events flowing with no new schema.
    pub fn targets(&self, history: &BaselineHistory, place: &Place, change: &Pending) -> Vec<Kept> {
        let schemas = history.tables.schemas(&place.table);
        let before = (place.rank.as_ref()).map(|it| schemas.len().min(*it.end()));
        let Some((before, own)) =
            before.and_then(|it| Some((it, schemas.get(it.saturating_sub(1))?)))
        else {
            return vec![history.kept()];
        };
        let is_later = |it: &&Accepted| it.by_operator && it.revision > own.revision;
        let approved = history
            .accepted()
            .filter(is_later)
            .max_by_key(|it| it.revision);
        let approved = approved.filter(|_| before == schemas.len());
        let is_older = approved.is_some_and(|it| it.revision <= change.opened_at);
        let own = Some(own.schema.clone()).filter(|_| !is_older);
        let mut targets = Vec::from_iter(own.into_iter().chain(approved.and_then(Accepted::kept)));
        if targets.is_empty() {
            targets.push(history.kept());
        }
        targets
    }

    pub fn adaptation(
        &self,
        old: &Kept,
        new: Version<'_>,
        record_type: &str,
        rows: Option<Rows>,
    ) -> Adaptable {
        // Another change of the table that has both columns, or neither, shows that they are two.
        let shows_them_apart = |other: &Pending, gone: &str, come: &str| {
            let between = (other.fingerprint, &other.definition);
            let changes = self.gate.diff(between, new);
            let had_it = |earlier: &Kept| {
                dropped(&self.gate.diff(earlier.as_ref(), between)).contains(&gone)
            };
            match (
                dropped(&changes).contains(&gone),
                added(&changes).contains(&come),
            ) {
                (true, lacks_it) => !lacks_it,
                (false, lacks_it) => lacks_it && other.opened_against.as_ref().is_some_and(had_it),
            }
        };
        let are_apart = |gone: &str, come: &str| {
            let mut others = self.schemas.waiting_for(Side::Value, record_type);
            others.any(|it| shows_them_apart(it, gone, come))
        };
        let rows = rows.filter(|_| new.1.format == Format::PlainJson);
        (self.gate).adaptation(self.policy, old.as_ref(), new, rows, &are_apart)
    }
}
