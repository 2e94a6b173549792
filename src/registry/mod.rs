//! Schemas by id, from a Confluent-compatible registry: compiled once, kept in an LRU that is
//! bounded in bytes, and fetched once however many wait.

mod client;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use lru::LruCache;
use parking_lot::Mutex;
use reqwest::Url;
use tokio::time::{Instant, sleep};

pub use self::client::Client;
pub use self::client::RegistryError;
use crate::gate::{Lookup, Side};
use crate::schema::{Registered, SchemaId};

const CACHE_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 128;
/// A registry's replica can lag behind the one that issued an id, so a "no" is asked twice.
const SECOND_ASK_AFTER: Duration = Duration::from_millis(500);
/// How long a "no" counts as the first of those two, and holds for keys, which merely look framed
/// whenever they are serialised numbers.
const UNKNOWN_FOR: Duration = Duration::from_secs(30);

#[derive(Clone)]
enum Entry {
    Found(Arc<Registered>),
    Unknown { asked: Instant },
}

impl Entry {
    fn weight_bytes(&self) -> usize {
        ENTRY_BYTES
            + if let Self::Found(schema) = self {
                schema.weight_bytes()
            } else {
                0
            }
    }

    /// A value is refused only on a "no" given after it arrived: its id may be new since.
    fn lookup(&self, side: Side, arrived: Instant) -> Lookup {
        match self {
            Self::Found(schema) => Lookup::Found(schema.clone()),
            Self::Unknown { asked } if *asked >= arrived => Lookup::Unknown,
            Self::Unknown { asked } if side == Side::Key && arrived - *asked < UNKNOWN_FOR => {
                Lookup::Unknown
            }
            Self::Unknown { .. } => Lookup::NotAsked,
        }
    }
}

type Fetch = Shared<BoxFuture<'static, Result<Entry, RegistryError>>>;

struct Cache {
    entries: LruCache<SchemaId, Entry>,
    weight_bytes: usize,
    fetches: HashMap<SchemaId, Fetch>,
}

pub struct Registry {
    client: Client,
    cache: Mutex<Cache>,
    max_bytes: usize,
}

impl Registry {
    pub fn new(url: Url) -> Result<Self, RegistryError> {
        let cache = Cache {
            entries: LruCache::unbounded(),
            weight_bytes: 0,
            fetches: HashMap::new(),
        };
        Ok(Self {
            client: Client::new(url)?,
            cache: Mutex::new(cache),
            max_bytes: CACHE_BYTES,
        })
    }

    /// What is known without asking, for a record that came at `arrived`.
    pub fn cached(&self, id: SchemaId, side: Side, arrived: Instant) -> Lookup {
        self.cache
            .lock()
            .entries
            .get(&id)
            .map_or(Lookup::NotAsked, |entry| entry.lookup(side, arrived))
    }

    /// Never gives `NotAsked`. The fetch goes on if its caller gives up.
    pub async fn fetch(
        self: &Arc<Self>,
        id: SchemaId,
        side: Side,
        arrived: Instant,
    ) -> Result<Lookup, RegistryError> {
        let mut lookup = self.cached(id, side, arrived);
        while matches!(lookup, Lookup::NotAsked) {
            let start = || {
                let task = tokio::spawn(self.clone().fetch_and_keep(id));
                task.map(|done| done.unwrap_or_else(|error| Err(RegistryError::new(error))))
                    .boxed()
                    .shared()
            };
            let fetch = self
                .cache
                .lock()
                .fetches
                .entry(id)
                .or_insert_with(start)
                .clone();
            lookup = fetch.await?.lookup(side, arrived);
        }
        Ok(lookup)
    }

    async fn fetch_and_keep(self: Arc<Self>, id: SchemaId) -> Result<Entry, RegistryError> {
        let fetched = self.ask(id).await;
        let cache = &mut *self.cache.lock();
        cache.fetches.remove(&id);
        let entry = fetched?;
        cache.weight_bytes += entry.weight_bytes();
        cache.weight_bytes -= cache
            .entries
            .put(id, entry.clone())
            .map_or(0, |old| old.weight_bytes());
        while cache.weight_bytes > self.max_bytes
            && let Some((_, old)) = cache.entries.pop_lru()
        {
            cache.weight_bytes -= old.weight_bytes();
        }
        Ok(entry)
    }

    async fn ask(&self, id: SchemaId) -> Result<Entry, RegistryError> {
        let mut denied = match self.cache.lock().entries.peek(&id) {
            Some(Entry::Found(schema)) => return Ok(Entry::Found(schema.clone())),
            Some(Entry::Unknown { asked }) => asked.elapsed() < UNKNOWN_FOR,
            None => false,
        };
        loop {
            let asked = Instant::now();
            match self.client.schema(id).await? {
                Some(schema) => return Ok(Entry::Found(Arc::new(schema))),
                None if denied => return Ok(Entry::Unknown { asked }),
                None => denied = true,
            }
            sleep(SECOND_ASK_AFTER).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use axum::extract::Path;
    use axum::http::StatusCode;
    use axum::routing::get;

    use super::*;

    /// Serves ids below 100, denies 404 as a registry does, and answers others as a stray web server.
    async fn registry(max_bytes: usize) -> (Arc<Registry>, Arc<AtomicUsize>) {
        let asks = Arc::new(AtomicUsize::new(0));
        let counted = asks.clone();
        let answer = move |Path(id): Path<u32>| async move {
            counted.fetch_add(1, Ordering::Relaxed);
            match id {
                ..100 => (StatusCode::OK, r#"{"schema":"\"string\""}"#),
                404 => (
                    StatusCode::NOT_FOUND,
                    r#"{"error_code":40403,"message":"Schema not found"}"#,
                ),
                _ => (StatusCode::NOT_FOUND, "<h1>Not Found</h1>"),
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/api/", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(
                listener,
                axum::Router::new().route("/api/schemas/ids/{id}", get(answer)),
            )
            .into_future(),
        );
        (
            Arc::new(Registry {
                max_bytes,
                ..Registry::new(url.parse().unwrap()).unwrap()
            }),
            asks,
        )
    }

    #[tokio::test]
    async fn many_waiters_share_one_fetch() {
        let (registry, asks) = registry(CACHE_BYTES).await;
        let waiters = (0..50).map(|_| registry.fetch(SchemaId::Id(1), Side::Value, Instant::now()));
        let found = futures_util::future::try_join_all(waiters).await.unwrap();
        assert!(
            found
                .iter()
                .all(|lookup| matches!(lookup, Lookup::Found(_)))
        );
        assert_eq!(asks.load(Ordering::Relaxed), 1);
    }

    #[tokio::test]
    async fn an_id_is_unknown_after_two_denials_and_asked_again_for_a_later_value() {
        let (registry, asks) = registry(CACHE_BYTES).await;
        let id = SchemaId::Id(404);
        assert!(matches!(
            registry.fetch(id, Side::Value, Instant::now()).await,
            Ok(Lookup::Unknown)
        ));
        assert_eq!(asks.load(Ordering::Relaxed), 2);
        assert!(matches!(
            registry.cached(id, Side::Value, Instant::now()),
            Lookup::NotAsked
        ));
        assert!(matches!(
            registry.cached(id, Side::Key, Instant::now()),
            Lookup::Unknown
        ));
    }

    #[tokio::test]
    async fn a_404_that_is_not_the_registrys_own_is_a_fault() {
        let (registry, _) = registry(CACHE_BYTES).await;
        assert!(
            registry
                .fetch(SchemaId::Id(500), Side::Value, Instant::now())
                .await
                .is_err()
        );
    }

    #[tokio::test]
    async fn the_oldest_schemas_leave_a_full_cache() {
        let (registry, _) = registry(4096).await;
        for id in 0..50 {
            registry
                .fetch(SchemaId::Id(id), Side::Value, Instant::now())
                .await
                .unwrap();
        }
        assert!(matches!(
            registry.cached(SchemaId::Id(0), Side::Value, Instant::now()),
            Lookup::NotAsked
        ));
        assert!(matches!(
            registry.cached(SchemaId::Id(49), Side::Value, Instant::now()),
            Lookup::Found(_)
        ));
    }
}
