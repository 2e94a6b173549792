//! The words of a violation: what is wrong, where, and the way out.
//!
//! A reason holds names and types but no row data, has no control characters, and is short enough
//! for a header.

use std::sync::Arc;

use super::baselines::Pending;
use super::comparison::{Place, Refusal};
use super::{Rule, Side, Violation};
use crate::cdc::Circumstances;
use crate::policy::Policy;
use crate::schema::{Change, Fault, Obstacle, Rows, Schema, SchemaId, is_under};
use crate::text::printable;

/// Changes spelled out in one reason; the rest are counted.
const MAX_CHANGES_NAMED: usize = 3;

/// A dead letter stores no more of its fault's place than a path and a reason, so the words of this
/// module say the rest. They must go on saying it as they did in every release.
impl Violation {
    pub fn side_in(reason: &str) -> Side {
        let of_key = [
            "the key ",
            "in the key, ",
            "the registry refused the key's ",
        ];
        match of_key.iter().any(|start| reason.starts_with(start)) {
            true => Side::Key,
            false => Side::Value,
        }
    }

    pub fn is_in_before(reason: &str) -> bool {
        reason.contains("`, in `before`, ")
    }
}

/// What speaks against a schema, before it is known which pending change holds it.
pub struct Objection {
    rule: Rule,
    path: String,
    what: String,
}

impl Objection {
    pub fn violation(self, change_id: &str, is_rejected: bool) -> Arc<Violation> {
        let id = printable(change_id, 64);
        let way_out = match is_rejected {
            true => format!("Change {id} was rejected, so undo it at the source"),
            false => format!("Undo the change, or run `headgate changes approve --replay {id}`"),
        };
        self.with(&way_out, Some(id))
    }

    pub fn unrecorded(self) -> Arc<Violation> {
        self.with(
            "Too many changes wait on this topic to record another; approve or reject those first",
            None,
        )
    }

    fn with(self, way_out: &str, change: Option<String>) -> Arc<Violation> {
        let reason = format!("{}. {way_out}", printable(&self.what, 1200));
        Arc::new(Violation {
            rule: self.rule,
            path: self.path,
            reason,
            change,
        })
    }
}

/// What the policy has against a schema, if anything. `is_shared` says that other tables write to
/// the topic too.
pub fn objection(
    policy: &Policy,
    (side, schema): (Side, &Schema),
    place: &Place,
    refusal: &Refusal,
    is_shared: bool,
) -> Option<Objection> {
    let mut refused =
        (refusal.changes.iter()).filter_map(|change| Some((policy.refuses(side, change)?, change)));
    let (rule, gravest) = refused.next()?;
    let mut what = match side {
        Side::Key => format!("in the key, {gravest}"),
        Side::Value => gravest.to_string(),
    };
    for (_, change) in refused.by_ref().take(MAX_CHANGES_NAMED - 1) {
        what += &format!("; {change}");
    }
    match refused.count() {
        0 => {}
        more => what += &format!("; and {more} more"),
    }
    what += &match rule {
        Rule::SchemaFrozen => format!(", but policy `{}` freezes the schema", policy.name),
        _ => format!(", which policy `{}` does not allow", policy.name),
    };
    if refusal.lead_to_next {
        what += ". That happened after this event, but the later ones arrived first";
    }
    if is_shared && place.table.table.is_some() {
        what += &format!(
            ". The table is `{}`",
            printable(&place.table.to_string(), 200)
        );
    }
    let circumstances = Circumstances {
        connector: place.connector.as_deref(),
        origin: &place.table,
        follows_snapshot: refusal.follows_snapshot,
    };
    if let Some(cause) = circumstances.likely_cause(schema, gravest) {
        what += &format!(". {cause}");
    }
    let for_values = Rule::broken_by(gravest.kind).filter(|it| policy.allows(*it));
    if let Some(allowed) = for_values.filter(|_| rule == Rule::KeyChanged) {
        what += &format!(
            ". The policy allows `{allowed}` only in values: a row whose key is written otherwise \
             can move to another partition, and compaction keeps both keys. Allow `{rule}` to waive \
             that too"
        );
    }
    Some(Objection {
        rule,
        path: gravest.path.clone(),
        what,
    })
}

pub fn registry_refusal(side: Side, pending: &Pending) -> Objection {
    let said = pending.registry_refused.as_deref().unwrap_or_default();
    let what = format!(
        "the registry refused the {side}'s schema: {}",
        said.trim_end_matches('.')
    );
    Objection {
        rule: Rule::RegistryRefused,
        path: String::new(),
        what,
    }
}

/// Adds why no event of a pending change can be adapted.
pub fn not_adaptable(violation: &Violation, obstacles: &[Obstacle]) -> Violation {
    let named = obstacles.iter().take(MAX_CHANGES_NAMED);
    let why = Vec::from_iter(named.map(|it| printable(&it.what, 700))).join(". ");
    Violation {
        reason: format!("{}. It is not adapted, because {why}", violation.reason),
        ..violation.clone()
    }
}

/// For an event that cannot be adapted, though others of its pending change can.
pub fn misfit(
    policy: &Policy,
    violation: &Violation,
    changes: &[Change],
    (fault, rows): (&Fault, Option<Rows>),
) -> Violation {
    let whole_path = fault.path();
    let in_row = whole_path
        .split_once('.')
        .filter(|_| rows == Some(Rows::InBeforeAndAfter));
    let (row, path) = in_row.unwrap_or(("", &whole_path));
    let subject = match (row, path) {
        (_, "") => "the value".into(),
        ("before", _) => format!("`{path}`, in `before`,"),
        _ => format!("`{path}`"),
    };
    let of_column = changes.iter().filter(|it| is_under(path, &it.path));
    let rule = of_column
        .filter_map(|it| policy.refuses(Side::Value, it))
        .next();
    Violation {
        rule: rule.unwrap_or(violation.rule),
        path: path.to_owned(),
        reason: format!(
            "the event cannot be adapted to the schema that consumers have: {subject} {}. Correct \
             it, or run `headgate changes approve --replay {}`",
            printable(&fault.what, 600),
            printable(violation.change.as_deref().unwrap_or_default(), 64)
        ),
        change: violation.change.clone(),
    }
}

fn plain(rule: Rule, reason: String) -> Violation {
    Violation {
        rule,
        path: String::new(),
        reason,
        change: None,
    }
}

pub fn fault(side: Side, fault: &Fault) -> Violation {
    let (path, what) = (fault.path(), printable(&fault.what, 600));
    if fault.is_malformed {
        return plain(
            Rule::Malformed,
            format!("the {side} is malformed: {what}. Fix the producer"),
        );
    }
    let subject = if path.is_empty() {
        "it".into()
    } else {
        format!("`{path}`")
    };
    let reason = format!("the {side} does not fit its schema: {subject} {what}. Fix the producer");
    Violation {
        rule: Rule::PayloadMismatch,
        path,
        reason,
        change: None,
    }
}

pub fn unknown_format() -> Violation {
    let reason = "the value is not JSON and has no schema id. If the topic holds other data, give \
                  it a policy with format = \"bytes\"";
    plain(Rule::UnknownFormat, reason.into())
}

pub fn unexpected_format(policy: &Policy, found: impl std::fmt::Display) -> Violation {
    let reason = format!(
        "the value is {found}, not the format that policy `{}` sets. Fix the producer's converter, \
         or the policy",
        policy.name
    );
    plain(Rule::FormatChanged, reason)
}

pub fn unknown_schema(side: Side, id: SchemaId, has_registry: bool) -> Violation {
    let reason = match has_registry {
        true => format!(
            "the {side} names schema {id}, which the registry does not have. Check that the \
             producer and headgate use the same registry"
        ),
        false => format!(
            "the {side} names schema {id}, but headgate knows no such schema. Most likely it was \
             started without --registry"
        ),
    };
    plain(Rule::UnknownSchema, reason)
}
