//! What the built-in registry holds, or the mark that ids come from an outside one.
//!
//! An edit spells out every id and number, and names the revision that it was planned against. The
//! fold only checks that revision, so it never depends on how a release of headgate reads schemas.

use std::collections::{BTreeMap, HashMap};

use crate::format::state::registry::{Edit, Level, Mode, RegistryEdit, StoredSchema};
pub use crate::format::state::snapshot::Version;
use crate::format::state::snapshot::{BadSnapshot, CatalogSnapshot};
use crate::format::state::{Kind, StateRecord, Unreadable};

/// What a version or a setting costs beside its subject's name.
const ITEM_BYTES: usize = 128;

#[derive(Default)]
pub struct Catalog {
    revision: u64,
    pub is_outside: bool,
    /// An edit could not be read, so others may know ids that this sidecar does not.
    pub has_gaps: bool,
    /// The highest id ever given. Ids are never used twice.
    pub last_id: i32,
    /// Those below it may have been given before the state was lost.
    first_free_id: i32,
    pub entries: BTreeMap<i32, StoredSchema>,
    pub ids_by_guid: HashMap<String, i32>,
    /// Versions in rising order, and never none.
    pub subjects: BTreeMap<String, Vec<Version>>,
    pub levels: HashMap<Option<String>, Level>,
    pub modes: HashMap<Option<String>, Mode>,
    entry_bytes: usize,
}

impl Catalog {
    /// The record that makes this edit, unless another gets in first.
    pub fn record_of(&self, edit: Edit) -> StateRecord {
        let revision = self.revision;
        RegistryEdit { revision, edit }.encode()
    }

    pub fn next_id(&self) -> i32 {
        self.first_free_id.max(self.last_id.saturating_add(1))
    }

    pub fn snapshot(&self) -> CatalogSnapshot {
        fn sorted<T: Copy>(settings: &HashMap<Option<String>, T>) -> Vec<(Option<String>, T)> {
            let sorted = BTreeMap::from_iter(settings.iter().map(|(key, it)| (key.clone(), *it)));
            sorted.into_iter().collect()
        }
        CatalogSnapshot {
            revision: self.revision,
            is_outside: self.is_outside,
            last_id: self.last_id,
            first_free_id: self.first_free_id,
            schemas: self.entries.clone(),
            subjects: self.subjects.clone(),
            levels: sorted(&self.levels),
            modes: sorted(&self.modes),
        }
    }

    pub(super) fn restore(saved: CatalogSnapshot) -> Result<Self, BadSnapshot> {
        if saved.subjects.values().any(Vec::is_empty) {
            return Err(BadSnapshot::Empty);
        }
        if (saved.subjects.values().flatten()).any(|it| !saved.schemas.contains_key(&it.id)) {
            return Err(BadSnapshot::NoSchema);
        }
        let schemas = saved.schemas.iter();
        Ok(Self {
            revision: saved.revision,
            is_outside: saved.is_outside,
            has_gaps: false,
            last_id: saved.last_id,
            first_free_id: saved.first_free_id,
            entry_bytes: schemas
                .clone()
                .map(|(_, it)| it.document.weight_bytes())
                .sum(),
            ids_by_guid: schemas.map(|(id, it)| (it.guid.clone(), *id)).collect(),
            entries: saved.schemas,
            subjects: saved.subjects,
            levels: saved.levels.into_iter().collect(),
            modes: saved.modes.into_iter().collect(),
        })
    }

    /// Whether the edit took effect.
    pub(super) fn apply(&mut self, value: &[u8]) -> Result<bool, Unreadable> {
        let planned = RegistryEdit::decode(value).inspect_err(|_| self.has_gaps = true)?;
        if planned.revision != self.revision {
            return Ok(false);
        }
        self.revision = self.revision.wrapping_add(1);
        match planned.edit {
            Edit::Outside => self.is_outside = true,
            Edit::Moved => {
                *self = Self {
                    revision: self.revision,
                    is_outside: true,
                    ..Self::default()
                }
            }
            Edit::Skip { to } => self.first_free_id = self.first_free_id.max(to),
            Edit::Register {
                subject,
                number,
                id,
                entry,
            } => self.register(subject, number, id, entry.map(|entry| *entry)),
            Edit::Delete {
                subject,
                numbers,
                permanent,
            } => self.delete(subject, &numbers, permanent),
            Edit::Level { subject, level } => set(&mut self.levels, subject, level),
            Edit::Mode { subject, mode } => set(&mut self.modes, subject, mode),
        }
        Ok(true)
    }

    fn register(&mut self, subject: String, number: i32, id: i32, entry: Option<StoredSchema>) {
        if let Some(entry) = entry {
            self.last_id = self.last_id.max(id);
            self.entry_bytes += entry.document.weight_bytes();
            self.ids_by_guid.insert(entry.guid.clone(), id);
            self.entries.insert(id, entry);
        }
        self.subjects.entry(subject).or_default().push(Version {
            number,
            id,
            is_deleted: false,
        });
    }

    fn delete(&mut self, subject: String, numbers: &[i32], permanent: bool) {
        let Some(versions) = self.subjects.get_mut(&subject) else {
            return;
        };
        let is_meant = |version: &mut Version| numbers.contains(&version.number);
        for version in versions.iter_mut() {
            version.is_deleted |= is_meant(version);
        }
        let gone: Vec<_> = versions
            .extract_if(.., |version| permanent && is_meant(version))
            .collect();
        if versions.is_empty() {
            self.subjects.remove(&subject);
            let subject = Some(subject);
            self.levels.remove(&subject);
            self.modes.remove(&subject);
        }
        for Version { id, .. } in gone {
            if self.versions().all(|(_, version)| version.id != id)
                && let Some(entry) = self.entries.remove(&id)
            {
                self.entry_bytes -= entry.document.weight_bytes();
                self.ids_by_guid.remove(&entry.guid);
            }
        }
    }

    /// Every version of every subject, deleted ones too.
    pub fn versions(&self) -> impl Iterator<Item = (&str, Version)> {
        self.subjects.iter().flat_map(|(subject, versions)| {
            versions.iter().map(|version| (subject.as_str(), *version))
        })
    }

    /// Roughly the memory that this holds.
    pub fn weight_bytes(&self) -> usize {
        let settings = self.levels.keys().chain(self.modes.keys()).flatten();
        let names = self.versions().map(|(subject, _)| subject.len());
        let names = names.chain(settings.map(String::len));
        self.entry_bytes + names.map(|len| len + ITEM_BYTES).sum::<usize>()
    }
}

fn set<T>(settings: &mut HashMap<Option<String>, T>, subject: Option<String>, value: Option<T>) {
    match value {
        Some(value) => settings.insert(subject, value),
        None => settings.remove(&subject),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: [&str; 6] = [
        r#"{"version":1,"revision":0,"edit":"register","subject":"a","number":1,"id":1,"entry":{"guid":"g","schema":"{}","schemaType":"JSON","references":[{"name":"n","subject":"s","version":2}]}}"#,
        r#"{"version":1,"revision":1,"edit":"register","subject":"b","number":1,"id":1}"#,
        r#"{"version":1,"revision":2,"edit":"delete","subject":"a","numbers":[1],"permanent":true}"#,
        r#"{"version":1,"revision":3,"edit":"level","subject":"b","level":"FULL_TRANSITIVE"}"#,
        r#"{"version":1,"revision":4,"edit":"mode","subject":null,"mode":"READONLY"}"#,
        r#"{"version":1,"revision":5,"edit":"outside"}"#,
    ];

    #[test]
    fn the_stored_format_does_not_change() {
        let mut catalog = Catalog::default();
        for record in STORED {
            let planned = RegistryEdit::decode(record.as_bytes()).unwrap();
            assert_eq!(catalog.record_of(planned.edit).value, record.as_bytes());
            assert!(catalog.apply(record.as_bytes()).unwrap());
        }
        assert_eq!(catalog.subjects.keys().collect::<Vec<_>>(), ["b"]);
        assert_eq!(catalog.entries[&1].document.links()[0].version, 2);
        assert_eq!(catalog.levels[&Some("b".into())], Level::FullTransitive);
        assert_eq!(catalog.modes[&None], Mode::ReadOnly);
        assert!(catalog.is_outside);
    }

    #[test]
    fn of_two_claims_to_one_id_only_the_first_counts() {
        let mut catalog = Catalog::default();
        let rival = STORED[0].replace(r#""a""#, r#""rival""#);
        assert!(catalog.apply(STORED[0].as_bytes()).unwrap());
        assert!(!catalog.apply(rival.as_bytes()).unwrap());
        assert_eq!(catalog.subjects.keys().collect::<Vec<_>>(), ["a"]);
    }

    #[test]
    fn an_edit_from_a_newer_headgate_is_noted_as_a_gap() {
        let mut catalog = Catalog::default();
        assert!(catalog.apply(br#"{"version":2}"#).is_err());
        assert!(catalog.has_gaps);
    }
}
