//! What a schema holds of a table, and what changed for the table's consumers between two.
//!
//! Only the row is the user's contract. The rest of an envelope changes with the producer's version
//! and settings, and is never held against an event.

use super::dialect::{self, Columns, Dialect};
use crate::schema::{Change, ChangeKind, Model, Rows, Schema, Slot, around_rows, diff};

pub fn dialect_of(schema: &Schema) -> &'static dyn Dialect {
    schema.model().map_or(dialect::FLATTENED, dialect::of_model)
}

pub fn is_envelope(schema: &Schema) -> bool {
    let columns = schema.model().map(dialect::columns_of);
    matches!(columns, Ok(Columns::InAfter | Columns::Hidden))
}

/// Whether this is the schema of heartbeats or the like, or of their keys.
pub fn is_control(schema: &Schema) -> bool {
    schema.model().map(dialect::columns_of) == Ok(Columns::Control)
}

/// The row of an envelope.
pub fn row(model: &Model) -> Option<Slot> {
    (dialect::columns_of(model) == Columns::InAfter).then(|| model.field(model.root, "after"))?
}

/// The row of an envelope, and otherwise the whole value.
pub fn row_or_root(model: &Model) -> Slot {
    row(model).unwrap_or(model.root)
}

/// Where a schema has its table's columns, if it has them.
pub fn rows_of(schema: &Schema) -> Option<Rows> {
    match dialect::columns_of(schema.model().ok()?) {
        Columns::InAfter => Some(Rows::InBeforeAndAfter),
        Columns::AtTheTop => Some(Rows::AtTheTop),
        Columns::Hidden | Columns::Control => None,
    }
}

/// Gravest first.
pub fn changes(old: &Schema, new: &Schema) -> Vec<Change> {
    let whole = |kind, what: &str| {
        vec![Change {
            kind,
            path: String::new(),
            what: what.to_owned(),
            breaks_reader: true,
        }]
    };
    match (old.definition().is_no_key(), new.definition().is_no_key()) {
        (true, true) => return Vec::new(),
        (true, false) => {
            return whole(
                ChangeKind::TypeChanged,
                "was added, where events had no key",
            );
        }
        (false, true) => {
            return whole(
                ChangeKind::TypeChanged,
                "was removed, so events have no key",
            );
        }
        (false, false) => {}
    }
    if old.format() != new.format() {
        let what = format!("changed from {} to {}", old.format(), new.format());
        return whole(ChangeKind::FormatChanged, &what);
    }
    let (old, new) = match (old.model(), new.model()) {
        (Ok(old), Ok(new)) => (old, new),
        (Err(why), _) | (_, Err(why)) => {
            let what = format!("cannot be compared: {why}");
            return whole(ChangeKind::TypeChanged, &what);
        }
    };
    let [was, is] = [old, new].map(|it| dialect::of_model(it).name());
    match ([old, new].map(dialect::columns_of), row(old).zip(row(new))) {
        ([Columns::Control, Columns::Control], _) => Vec::new(),
        ([Columns::Hidden, Columns::Hidden], _) if was == is => Vec::new(),
        (_, Some((old_row, new_row))) if was == is => {
            let mut changes = diff((old, old_row), (new, new_row));
            changes.extend(around_rows((old, old_row), (new, new_row)));
            changes.sort_by_key(|change| change.kind);
            changes
        }
        ([_, Columns::InAfter | Columns::Hidden], _) => {
            whole(ChangeKind::FormatChanged, &format!("became {is}"))
        }
        ([Columns::InAfter | Columns::Hidden, _], _) => {
            whole(ChangeKind::FormatChanged, &format!("is no longer {was}"))
        }
        _ => diff((old, old.root), (new, new.root)),
    }
}
