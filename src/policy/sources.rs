//! The files from which another process can make the same policies.

use std::collections::HashSet;

use super::{Policies, policy_name};

impl Policies {
    /// Each policy file's name and text.
    pub fn policy_files(&self) -> &[(String, String)] {
        &self.files.policies
    }

    /// Each file's policy name and text, whether or not a stored policy replaces it.
    pub fn files(&self) -> impl Iterator<Item = (String, &str)> {
        let files = self.files.policies.iter();
        files.map(|(name, text)| (policy_name(name), &**text))
    }

    /// The schema files that a policy file or a stored policy in force names, and those that they
    /// refer to.
    pub fn needed_schema_files(&self) -> impl Iterator<Item = &(String, String)> {
        let in_files = self.files.patterns.iter().map(|(_, policy)| policy);
        let policies = in_files.chain(self.patterns().map(|(_, policy)| policy));
        let mut texts = HashSet::new();
        for schema in policies.filter_map(|policy| policy.schema.as_ref()) {
            let definition = schema.definition();
            texts.insert(&*definition.text);
            texts.extend(definition.references.iter().map(|it| &*it.text));
        }
        let files = self.files.schemas.iter();
        files.filter(move |(_, text)| texts.contains(text.trim_start_matches('\u{feff}')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Revision, Stored};

    #[test]
    fn the_schemas_that_policies_need_are_kept_and_no_others() {
        let schemas = [
            (
                "order.json",
                "\u{feff}{ \"$ref\": \"parts/money.json\" }\r\n",
            ),
            ("parts/money.json", r#"{"type":"number"}"#),
            ("stored.json", r#"{"type":"string"}"#),
            ("unused.json", r#"{"type":"null"}"#),
        ];
        let schemas = schemas.map(|(name, text)| (name.to_owned(), text.to_owned()));
        let policy = |topic, schema| format!("topics = [\"{topic}\"]\nschema = \"{schema}\"");
        let files = [("a.toml".to_owned(), policy("a", "order.json"))];
        let mut stored = Stored::default();
        stored.apply(Revision {
            revision: 1,
            name: "a".into(),
            text: Some(policy("b", "stored.json")),
            by: "ada".into(),
            restores: None,
            at_ms: 0,
        });
        let policies = Policies::parse_with_schemas(&files, &schemas, &[]).unwrap();
        let policies = policies.with_stored(&stored, false);
        assert!(policies.needed_schema_files().eq(&schemas[..3]));
    }
}
