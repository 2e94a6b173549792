//! The signal that asks Debezium for an incremental snapshot.

use serde_json::{Value, json};

use super::table::TableName;

/// `filter` is SQL, which Debezium joins to its own conditions with no parentheses.
pub fn snapshot_signal(id: &str, table: &TableName, filter: Option<&str>) -> Value {
    // Debezium reads the name as one of Java's regular expressions.
    let mut pattern = String::new();
    for c in table.to_string().chars() {
        pattern.extend((c.is_ascii_punctuation() && c != '_').then_some('\\'));
        pattern.push(c);
    }
    let conditions = filter.map(|filter| json!({"data-collection": pattern, "filter": filter}));
    json!({
        "id": id,
        "type": "execute-snapshot",
        "data": {
            "type": "incremental",
            "data-collections": [pattern],
            "additional-conditions": Vec::from_iter(conditions),
        },
    })
}
