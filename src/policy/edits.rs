//! An edit of a policy's text, in words.

use std::collections::BTreeSet;

use toml::Table;

/// Names each key that was set, changed or removed. `None` if a text is no TOML.
pub fn describe_edit(before: &str, after: &str) -> Option<String> {
    let read = |text: &str| text.trim_start_matches('\u{feff}').parse::<Table>().ok();
    let (before, after) = (read(before)?, read(after)?);
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let edits = keys
        .into_iter()
        .filter_map(|key| match (before.get(key), after.get(key)) {
            (Some(old), Some(new)) => {
                (old != new).then(|| format!("`{key}` changed from {old} to {new}"))
            }
            (None, new) => Some(format!("`{key}` was set to {}", new?)),
            (Some(old), None) => Some(format!("`{key}` was removed, and was {old}")),
        });
    Some(Vec::from_iter(edits).join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_keys_whose_values_differ_are_named() {
        let before = "\u{feff}topics = ['a']\r\nmode = 'block'\r\norder = 'strict'";
        let after = "# Ours\nowner = 'Shop'\nmode = 'observe'\ntopics = [ \"a\" ]";
        assert_eq!(
            describe_edit(before, after).unwrap(),
            r#"`mode` changed from "block" to "observe"; `order` was removed, and was "strict"; `owner` was set to "Shop""#
        );
    }
}
