//! Policies that an operator stored through the admin, and how they rank against files.
//!
//! A stored policy replaces the file of its name, and takes any pattern that it shares with another
//! file. Past that, the usual order decides, wherever a policy came from.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Mistake, Oversize, Policies, Policy, PolicyErrors, file};

/// Past this, the oldest revisions that are not in force are forgotten.
const HISTORY_BYTES: usize = 16 << 20;

type Patterns = Vec<(String, Arc<Policy>)>;

/// One edit. This is a `policy` record of the state topic, so its fields never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revision {
    /// Counts the edits of all policies together, so an edit is checked against all before it.
    pub revision: u64,
    pub name: String,
    /// `None` deletes the policy.
    pub text: Option<String>,
    pub by: String,
    /// The revision that a rollback went back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restores: Option<u64>,
    /// When the state topic got it, in milliseconds since the epoch.
    #[serde(skip)]
    pub at_ms: i64,
}

impl Revision {
    fn weight_bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.text.as_ref().map_or(0, String::len)
    }
}

/// The edits so far. A clone shares their texts.
#[derive(Clone, Default)]
pub struct Stored {
    latest: u64,
    current: BTreeMap<String, Arc<Revision>>,
    /// Replaced revisions and deletions.
    past: BTreeMap<u64, Arc<Revision>>,
    past_bytes: usize,
}

impl Stored {
    /// False for an edit that another came before, which changes nothing.
    pub fn apply(&mut self, edit: Revision) -> bool {
        if edit.revision != self.next_revision() {
            return false;
        }
        self.latest = edit.revision;
        self.keep(edit);
        true
    }

    /// What `revisions` gave, and the number of the last edit.
    pub fn restore(revisions: impl Iterator<Item = Revision>, latest: u64) -> Self {
        let mut stored = Self {
            latest,
            ..Self::default()
        };
        revisions.for_each(|it| stored.keep(it));
        stored
    }

    /// All that are kept, oldest first.
    pub fn revisions(&self) -> Vec<&Revision> {
        let all = self.current.values().chain(self.past.values());
        let mut all = Vec::from_iter(all.map(Arc::as_ref));
        all.sort_unstable_by_key(|it| it.revision);
        all
    }

    fn keep(&mut self, edit: Revision) {
        let edit = Arc::new(edit);
        let retired = match edit.text {
            Some(_) => [self.current.insert(edit.name.clone(), edit), None],
            None => [self.current.remove(&edit.name), Some(edit)],
        };
        for old in retired.into_iter().flatten() {
            self.past_bytes += old.weight_bytes();
            self.past.insert(old.revision, old);
        }
        while self.past_bytes > HISTORY_BYTES
            && let Some((_, oldest)) = self.past.pop_first()
        {
            self.past_bytes -= oldest.weight_bytes();
        }
    }

    pub fn next_revision(&self) -> u64 {
        self.latest.saturating_add(1)
    }

    /// The policies that exist, by name.
    pub fn current(&self) -> &BTreeMap<String, Arc<Revision>> {
        &self.current
    }

    /// Newest first.
    pub fn history<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Arc<Revision>> {
        let past = self.past.values().rev().filter(move |it| it.name == name);
        self.current.get(name).into_iter().chain(past)
    }
}

/// What a set of policies was made from.
#[derive(Debug)]
pub(super) struct Files {
    pub policies: Vec<(String, String)>,
    pub schemas: Vec<(String, String)>,
    pub patterns: Patterns,
}

/// How a stored policy fares on one sidecar, whose `--schemas`, `--store` and version are its own.
#[derive(Clone, Debug)]
pub struct StoredPolicyStatus {
    /// The newest revision that can be used here.
    pub in_force: Option<u64>,
    /// Why that is not the current one.
    pub mistakes: Vec<Mistake>,
}

impl Policies {
    /// These policies' files, with the stored policies on top.
    pub fn with_stored(&self, stored: &Stored, has_store: bool) -> Self {
        let (mut layers, mut statuses) = (BTreeMap::new(), HashMap::new());
        for name in stored.current.keys() {
            let (mut in_force, mut mistakes) = (None, None);
            let revisions = stored.history(name);
            for (revision, text) in revisions.map_while(|it| Some((it.revision, it.text.as_ref()?)))
            {
                match self.read(name, text, has_store) {
                    Ok(patterns) => {
                        layers.insert(revision, patterns);
                        in_force = Some(revision);
                        break;
                    }
                    Err(errors) => mistakes = mistakes.or(Some(errors.0)),
                }
            }
            let mistakes = mistakes.unwrap_or_default();
            statuses.insert(name.clone(), StoredPolicyStatus { in_force, mistakes });
        }
        let is_replaced = |name| statuses.get(name).is_some_and(|it| it.in_force.is_some());
        let files = self.files.patterns.iter();
        let files = files.filter(|(_, policy)| !is_replaced(&policy.name));
        // Of two entries for one pattern, the map keeps the later.
        let patterns: HashMap<_, _> = files
            .cloned()
            .chain(layers.into_values().flatten())
            .collect();
        Self {
            statuses,
            ..Self::rank(patterns, self.files.clone(), self.own_topics.clone())
        }
    }

    /// Checks a text that is about to be stored as `name`, also against the other stored policies.
    pub fn check(&self, name: &str, text: &str, has_store: bool) -> Result<(), PolicyErrors> {
        let patterns = self.read(name, text, has_store)?;
        let wanted: HashSet<_> = patterns.iter().map(|(pattern, _)| &**pattern).collect();
        let taken = self.patterns().filter(|(pattern, other)| {
            wanted.contains(pattern) && other.name != name && self.is_stored(other)
        });
        let mistakes: Vec<_> = taken
            .map(|(pattern, other)| {
                let message = format!(
                    "`{pattern}` is also in the stored policy `{}`; a pattern can have only one policy",
                    other.name
                );
                Mistake {
                    line: file::line_of_pattern(text, pattern),
                    ..at_key(name, text, "topics", message)
                }
            })
            .collect();
        match mistakes.is_empty() {
            true => Ok(()),
            false => Err(PolicyErrors(mistakes)),
        }
    }

    /// One policy's patterns, each with the policy.
    pub fn read(&self, name: &str, text: &str, has_store: bool) -> Result<Patterns, PolicyErrors> {
        let own_topics: Vec<_> = self.own_topics.iter().map(String::as_str).collect();
        let file = [(format!("{name}.toml"), text.to_owned())];
        let patterns = file::read_all(&file, &self.files.schemas, &own_topics)?;
        if !has_store && (patterns.iter()).any(|(_, it)| it.oversize == Oversize::ClaimCheck) {
            let message = r#"oversize = "claim-check" needs --store"#.to_owned();
            return Err(PolicyErrors(vec![at_key(name, text, "oversize", message)]));
        }
        Ok(patterns)
    }

    /// The stored policies, by name.
    pub fn statuses(&self) -> &HashMap<String, StoredPolicyStatus> {
        &self.statuses
    }

    pub fn is_stored(&self, policy: &Policy) -> bool {
        let status = self.statuses.get(&policy.name);
        status.is_some_and(|it| it.in_force.is_some()) && !std::ptr::eq(policy, &*self.default)
    }
}

fn at_key(name: &str, text: &str, key: &str, message: String) -> Mistake {
    let is_key = |line: &str| {
        line.trim_start_matches([' ', '\t', '"', '\''])
            .starts_with(key)
    };
    Mistake {
        file: format!("{name}.toml"),
        line: text.lines().position(is_key).unwrap_or(0) + 1,
        message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Mode;

    fn files(files: &[(&str, &str)]) -> Policies {
        let owned = |(name, text): &(&str, &str)| (name.to_string(), text.to_string());
        Policies::parse(&files.iter().map(owned).collect::<Vec<_>>(), &[]).unwrap()
    }

    fn edit(revision: u64, name: &str, text: Option<&str>) -> Revision {
        Revision {
            revision,
            name: name.into(),
            text: text.map(Into::into),
            by: "ada".into(),
            restores: None,
            at_ms: 0,
        }
    }

    fn stored(edits: &[(&str, Option<&str>)]) -> Stored {
        let mut stored = Stored::default();
        for (name, text) in edits {
            assert!(stored.apply(edit(stored.next_revision(), name, *text)));
        }
        stored
    }

    fn governor(policies: &Policies, topic: &str) -> String {
        policies.governing(topic).unwrap().name.clone()
    }

    #[test]
    fn a_stored_policy_replaces_its_file_and_wins_a_shared_pattern_but_not_a_closer_one() {
        let files = files(&[
            ("same.toml", "topics = ['old.*']"),
            ("shop.toml", "topics = ['shop.*', 'shop.orders']"),
        ]);
        let mut edits = vec![("same", Some("topics = ['shop.*']"))];
        let policies = files.with_stored(&stored(&edits), false);
        let governors = |it: &Policies| ["old.a", "shop.a", "shop.orders"].map(|t| governor(it, t));
        assert_eq!(governors(&policies), ["default", "same", "shop"]);

        edits.push(("same", None));
        let policies = policies.with_stored(&stored(&edits), false);
        assert_eq!(governors(&policies), ["same", "shop", "shop"]);
    }

    #[test]
    fn a_sidecar_that_cannot_use_a_revision_keeps_the_one_before() {
        let stored = stored(&[
            ("p", Some("topics = ['t']\nmode = 'observe'")),
            ("p", Some("topics = ['t']\noversize = 'claim-check'")),
        ]);
        let mode = |it: &Policies| it.governing("t").unwrap().mode;
        let without_store = files(&[]).with_stored(&stored, false);
        let status = &without_store.statuses()["p"];
        assert_eq!((status.in_force, status.mistakes[0].line), (Some(1), 2));
        assert_eq!(mode(&without_store), Mode::Observe);
        assert_eq!(
            mode(&files(&[]).with_stored(&stored, true)),
            Mode::DeadLetter
        );
    }

    #[test]
    fn two_stored_policies_cannot_share_a_pattern() {
        let policies = files(&[]).with_stored(&stored(&[("a", Some("topics = ['t*']"))]), false);
        assert!(policies.check("a", "topics = ['t*']", false).is_ok());
        let refusal = policies.check("b", "\ntopics = ['t*']", false).unwrap_err();
        let expected = "b.toml:2: `t*` is also in the stored policy `a`";
        assert!(refusal.to_string().starts_with(expected), "{refusal}");
    }

    #[test]
    fn of_two_edits_made_at_once_the_first_wins() {
        let mut stored = Stored::default();
        assert!(stored.apply(edit(1, "a", Some("first"))));
        assert!(!stored.apply(edit(1, "b", Some("second"))));
        assert_eq!(Vec::from_iter(stored.current().keys()), ["a"]);
    }

    #[test]
    fn old_revisions_are_forgotten_but_never_one_in_force() {
        let large = "#".repeat(HISTORY_BYTES / 4);
        let mut edits = vec![("kept", Some("topics = ['t']"))];
        edits.extend([("busy", Some(&*large)); 10]);
        let stored = stored(&edits);
        let revisions = |name| Vec::from_iter(stored.history(name).map(|it| it.revision));
        assert_eq!(
            (revisions("kept"), revisions("busy")),
            (vec![1], vec![11, 10, 9, 8])
        );
    }
}
