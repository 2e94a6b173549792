//! The signal that asks Debezium for an incremental snapshot.

use serde_json::{Value, json};

use super::table::TableName;

/// `filter` is SQL, which Debezium joins to its own conditions with no parentheses. `None` for a
/// name that Debezium misreads: it parses the name again after matching it, with no quotes around it.
pub fn snapshot_signal(id: &str, table: &TableName, filter: Option<&str>) -> Option<Value> {
    let is_misread = |c: char| c.is_whitespace() || ".\"'`".contains(c);
    if table.schema.contains(is_misread) || table.table.contains(is_misread) {
        return None;
    }
    // Debezium reads the name as one of Java's regular expressions.
    let mut pattern = String::new();
    for c in table.to_string().chars() {
        pattern.extend((c.is_ascii_punctuation() && c != '_').then_some('\\'));
        pattern.push(c);
    }
    let conditions = filter.map(|filter| json!({"data-collection": pattern, "filter": filter}));
    Some(json!({
        "id": id,
        "type": "execute-snapshot",
        "data": {
            "type": "incremental",
            "data-collections": [pattern],
            "additional-conditions": Vec::from_iter(conditions),
        },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_signal_names_a_table_that_debezium_misreads() {
        for table in ["a.b", "a\"b", "a b"] {
            let (schema, table) = ("public".into(), table.into());
            assert_eq!(
                snapshot_signal("1", &TableName { schema, table }, None),
                None
            );
        }
    }
}
