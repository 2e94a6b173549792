//! Schemas by id: from the cache, or else fetched once however many wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::known::{CacheKey, Cached, KnownSchemas};
use super::{Registry, RegistryError};
use crate::gate::{Lookup, Side};
use crate::schema::{Registered, SchemaId};

const CONCURRENT_FETCHES: usize = 8;
const REFRESH_WITHIN: Duration = Duration::from_secs(1);
/// A registry's replica can lag behind the one that issued an id, so a "no" is asked twice.
const SECOND_ASK_AFTER: Duration = Duration::from_millis(500);
/// How long a "no" counts as the first of those two, and holds for keys, which merely look framed
/// whenever they are serialised numbers.
const UNKNOWN_FOR: Duration = Duration::from_secs(30);

type Fetch = Shared<BoxFuture<'static, Result<Cached, RegistryError>>>;

struct Entries {
    known: KnownSchemas,
    fetches: HashMap<CacheKey, Fetch>,
}

pub struct Cache {
    entries: Mutex<Entries>,
    turns: Semaphore,
}

impl Cache {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            entries: Mutex::new(Entries {
                known: KnownSchemas::new(max_bytes),
                fetches: HashMap::new(),
            }),
            turns: Semaphore::new(CONCURRENT_FETCHES),
        }
    }
}

impl Registry {
    /// What is known without asking, for a record that came at `arrived`.
    pub fn cached(&self, topic: &str, id: SchemaId, side: Side, arrived: Instant) -> Lookup {
        let topic = topic.to_owned();
        let key = CacheKey { topic, side, id };
        let entry = self.cache.entries.lock().known.get(&key);
        entry.map_or(Lookup::NotAsked, |entry| self.lookup(entry, side, arrived))
    }

    /// Never gives `NotAsked`. The fetch goes on if its caller gives up.
    pub async fn fetch(
        self: &Arc<Self>,
        topic: &str,
        id: SchemaId,
        side: Side,
        arrived: Instant,
    ) -> Result<Lookup, RegistryError> {
        let mut lookup = self.cached(topic, id, side, arrived);
        while matches!(lookup, Lookup::NotAsked) {
            let start = |key: &CacheKey| {
                let task = tokio::spawn(self.clone().fetch_and_keep(key.clone()));
                task.map(|done| done.unwrap_or_else(|error| Err(RegistryError::unreachable(error))))
                    .boxed()
                    .shared()
            };
            let fetch = {
                let (topic, mut entries) = (topic.to_owned(), self.cache.entries.lock());
                let fetch = entries.fetches.entry(CacheKey { topic, side, id });
                fetch.or_insert_with_key(start).clone()
            };
            lookup = self.lookup(fetch.await?, side, arrived);
        }
        Ok(lookup)
    }

    /// Keeps a schema that was fetched otherwise, and gives the copy that is shared.
    pub(super) fn keep(&self, key: CacheKey, schema: Registered) -> Arc<Registered> {
        let schema = Arc::new(schema);
        match (self.cache.entries.lock().known).keep(key, Cached::Found(schema.clone())) {
            Cached::Found(shared) => shared,
            Cached::Unknown { .. } => schema,
        }
    }

    /// A value is refused only on a "no" given after it arrived: its id may be new since.
    fn lookup(&self, entry: Cached, side: Side, arrived: Instant) -> Lookup {
        let holds =
            |asked| asked >= arrived || (side == Side::Key && arrived - asked < UNKNOWN_FOR);
        match entry {
            Cached::Found(schema) => Lookup::Found(schema),
            Cached::Unknown { asked } if !holds(asked) => Lookup::NotAsked,
            _ if self.is_built_in() && self.state.catalog().last_id == 0 => Lookup::NoRegistry,
            _ => Lookup::Unknown,
        }
    }

    async fn fetch_and_keep(self: Arc<Self>, key: CacheKey) -> Result<Cached, RegistryError> {
        let fetched = self.ask(&key).await;
        let entries = &mut *self.cache.entries.lock();
        entries.fetches.remove(&key);
        Ok(entries.known.keep(key, fetched?))
    }

    async fn ask(&self, key: &CacheKey) -> Result<Cached, RegistryError> {
        let mut denied = match self.cache.entries.lock().known.get(key) {
            Some(Cached::Found(schema)) => return Ok(Cached::Found(schema)),
            Some(Cached::Unknown { asked }) => asked.elapsed() < UNKNOWN_FOR,
            None => false,
        };
        // Another sidecar may just have quarantined this id, and its records must not slip by here.
        // A state topic that is down has taken no such news, so it holds nothing up.
        let _ = timeout(REFRESH_WITHIN, self.state.refresh()).await;
        loop {
            let turn = self.cache.turns.acquire().await;
            let asked = Instant::now();
            match self.schema_on_topic(key).await? {
                Some(schema) => return Ok(Cached::Found(Arc::new(schema))),
                // The built-in registry reads the state topic to its end before it says no.
                None if denied || self.is_built_in() => return Ok(Cached::Unknown { asked }),
                None => denied = true,
            }
            drop(turn);
            sleep(SECOND_ASK_AFTER).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use serde_json::json;

    use super::*;
    use crate::registry::tests::{Kafka, Stub};
    use crate::registry::{Answer, Failure};

    /// Serves ids below 100, denies 404 as a registry does, and answers others as a stray web
    /// server.
    async fn registry(kafka: &Kafka) -> (Arc<Registry>, Stub) {
        let stub = Stub::start(
            |call| match call.path.get(2).map_or(0, |id| id.parse().unwrap()) {
                1..100_u32 if call.parameter("subject") == Some("eu-value") => {
                    Answer::ok(&json!({"schema": "\"int\""}))
                }
                1..100 => Answer::ok(&json!({"schema": "\"string\""})),
                404 => Failure::new(40403, "Schema not found").into(),
                _ => Answer {
                    status: StatusCode::NOT_FOUND,
                    ..Answer::ok(&"Not Found")
                },
            },
        )
        .await;
        let registry = Registry::new(Some(stub.url.clone().into()), kafka.state().await).unwrap();
        (Arc::new(registry), stub)
    }

    async fn fetch(
        registry: &Arc<Registry>,
        topic: &str,
        id: u32,
    ) -> Result<Lookup, RegistryError> {
        let id = SchemaId::Id(id);
        registry.fetch(topic, id, Side::Value, Instant::now()).await
    }

    fn cached(registry: &Registry, id: u32, side: Side) -> Lookup {
        registry.cached("t", SchemaId::Id(id), side, Instant::now())
    }

    #[tokio::test]
    async fn many_waiters_share_one_fetch() {
        let kafka = Kafka::start();
        let (registry, stub) = registry(&kafka).await;
        let waiters = (0..50).map(|_| fetch(&registry, "t", 1));
        let found = futures_util::future::try_join_all(waiters).await.unwrap();
        assert!(found.iter().all(|it| matches!(it, Lookup::Found(_))));
        let calls = stub.calls().into_iter();
        assert_eq!(calls.filter(|it| it.path[0] == "schemas").count(), 1);
    }

    #[tokio::test]
    async fn one_id_in_two_contexts_is_two_schemas() {
        let kafka = Kafka::start();
        let (registry, _stub) = registry(&kafka).await;
        for (topic, text) in [("t", "\"string\""), ("eu", "\"int\"")] {
            let found = fetch(&registry, topic, 1).await;
            assert!(matches!(found, Ok(Lookup::Found(it)) if it.definition().text == text));
        }
    }

    #[tokio::test]
    async fn an_id_is_unknown_after_two_denials_and_asked_again_for_a_later_value() {
        let kafka = Kafka::start();
        let (registry, stub) = registry(&kafka).await;
        for side in [Side::Value, Side::Key] {
            let found = registry.fetch("t", SchemaId::Id(404), side, Instant::now());
            assert!(matches!(found.await, Ok(Lookup::Unknown)));
            let subject = ("subject".to_owned(), format!("t-{side}"));
            let denials = stub
                .calls()
                .into_iter()
                .filter(|call| call.query.contains(&subject));
            assert_eq!(denials.count(), 2, "{side}");
        }
        assert!(matches!(
            cached(&registry, 404, Side::Value),
            Lookup::NotAsked
        ));
        assert!(matches!(cached(&registry, 404, Side::Key), Lookup::Unknown));
    }

    #[tokio::test]
    async fn a_404_that_is_not_the_registrys_own_is_a_fault() {
        let kafka = Kafka::start();
        let (registry, _stub) = registry(&kafka).await;
        assert!(fetch(&registry, "t", 500).await.is_err());
    }
}
