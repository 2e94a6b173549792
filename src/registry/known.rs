//! What the registry has said of each id, in an LRU that is bounded in bytes.
//!
//! Each context of a registry counts its own ids, so an id is kept with its topic. Topics that
//! have the same schema, as the shards of a table do, share one compiled copy.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use lru::LruCache;
use tokio::time::Instant;

use crate::gate::Side;
use crate::schema::{Registered, SchemaId};

/// Beside its topic's name.
const ENTRY_BYTES: usize = 192;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CacheKey {
    pub topic: String,
    pub side: Side,
    pub id: SchemaId,
}

#[derive(Clone)]
pub enum Cached {
    Found(Arc<Registered>),
    Unknown { asked: Instant },
}

/// Compares by the very text, where a fingerprint would overlook the order of keys.
struct Exact(Arc<Registered>);

impl Hash for Exact {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.fingerprint().hash(state);
    }
}

impl PartialEq for Exact {
    fn eq(&self, Self(other): &Self) -> bool {
        self.0.definition() == other.definition() && self.0.model().err() == other.model().err()
    }
}

impl Eq for Exact {}

pub struct KnownSchemas {
    entries: LruCache<CacheKey, Cached>,
    /// How many entries share each schema.
    users: HashMap<Exact, usize>,
    weight_bytes: usize,
    max_bytes: usize,
}

impl KnownSchemas {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            entries: LruCache::unbounded(),
            users: HashMap::new(),
            weight_bytes: 0,
            max_bytes,
        }
    }

    pub fn get(&mut self, key: &CacheKey) -> Option<Cached> {
        self.entries.get(key).cloned()
    }

    /// Returns the entry, with the copy of its schema that is shared.
    pub fn keep(&mut self, key: CacheKey, mut entry: Cached) -> Cached {
        self.weight_bytes += ENTRY_BYTES + key.topic.len();
        if let Cached::Found(schema) = &mut entry {
            match self.users.entry(Exact(schema.clone())) {
                Occupied(mut shared) => {
                    *schema = shared.key().0.clone();
                    *shared.get_mut() += 1;
                }
                Vacant(new) => {
                    self.weight_bytes += schema.weight_bytes();
                    new.insert(1);
                }
            }
        }
        if let Some(replaced) = self.entries.push(key, entry.clone()) {
            self.forget(replaced);
        }
        while self.weight_bytes > self.max_bytes
            && let Some(oldest) = self.entries.pop_lru()
        {
            self.forget(oldest);
        }
        entry
    }

    fn forget(&mut self, (key, entry): (CacheKey, Cached)) {
        self.weight_bytes -= ENTRY_BYTES + key.topic.len();
        if let Cached::Found(schema) = entry
            && let Occupied(mut shared) = self.users.entry(Exact(schema))
        {
            *shared.get_mut() -= 1;
            if *shared.get() == 0 {
                self.weight_bytes -= shared.remove_entry().0.0.weight_bytes();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{Definition, Format};

    fn key(topic: usize) -> CacheKey {
        CacheKey {
            topic: format!("topic-{topic}"),
            side: Side::Value,
            id: SchemaId::Id(1),
        }
    }

    /// Some 10 KB, of which `spaces` are white space.
    fn found(spaces: usize) -> Cached {
        let (doc, spaces) = ("x".repeat(10_000 - spaces), " ".repeat(spaces));
        let text = format!(r#"{{"type": "int", "doc": "{doc}"{spaces}}}"#);
        Cached::Found(Registered::new(Definition::new(Format::Avro, text)).into())
    }

    fn kept(known: &mut KnownSchemas) -> Vec<usize> {
        let topics = 0..100;
        topics.filter(|it| known.get(&key(*it)).is_some()).collect()
    }

    #[test]
    fn topics_with_one_schema_pay_for_it_once_and_the_oldest_leave_a_full_cache() {
        let mut known = KnownSchemas::new(40_000);
        (0..100).for_each(|topic| drop(known.keep(key(topic), found(0))));
        assert_eq!(kept(&mut known).len(), 100);
        (0..100).for_each(|topic| drop(known.keep(key(topic), found(topic))));
        assert_eq!(kept(&mut known), [97, 98, 99]);
        assert_eq!(known.users.len(), 3);
    }

    #[test]
    fn only_the_very_same_schema_is_shared() {
        let written = |text: &str| Registered::new(Definition::new(Format::Avro, text.into()));
        let schemas = [
            written(r#"{"type":"int"}"#),
            written(r#"{ "type": "int" }"#),
            Registered::unusable("too large"),
            Registered::unusable("too many references"),
        ];
        let mut known = KnownSchemas::new(1 << 20);
        for (topic, schema) in schemas.map(Arc::new).into_iter().enumerate() {
            let kept = known.keep(key(topic), Cached::Found(schema.clone()));
            assert!(matches!(kept, Cached::Found(it) if Arc::ptr_eq(&it, &schema)));
        }
    }
}
