//! Puts claim checks' bodies in the store. An upload cannot be resumed, so one that outlasts its
//! request goes on by itself, and the client's retry waits for it.

use std::collections::HashMap;
use std::future::{pending, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::{ProduceDriver, ProducedBatch};
use crate::budget::Reserved;
use crate::protocol::ProduceError;
use crate::protocol::produce::BatchEvent;
use crate::wire::Codec;

/// After this a body is stored again, so that none is old enough to be swept when its pointer
/// lands.
const FRESH_FOR: Duration = Duration::from_secs(300);

/// Gives the time at which it ended, and why it failed if it did.
type Upload = Shared<BoxFuture<'static, (Instant, Result<(), String>)>>;

/// The uploads of batches that ran out of time, by the claim check's id.
#[derive(Default)]
pub struct Uploads(Mutex<HashMap<Uuid, Upload>>);

impl Uploads {
    fn take(&self, id: Uuid) -> Option<Upload> {
        let mut uploads = self.0.lock();
        uploads.retain(|_, upload| {
            let ended = upload.clone().now_or_never();
            ended.is_none_or(|(at, _)| at.elapsed() < FRESH_FOR)
        });
        uploads.remove(&id)
    }
}

impl ProduceDriver<'_> {
    pub(super) async fn store_bodies(
        &self,
        batch: &ProducedBatch,
    ) -> Result<BatchEvent<Reserved>, ProduceError> {
        let (proxy, mut is_prepared, mut begun) = (self.proxy, false, Vec::new());
        let store = proxy.services.store.as_ref();
        let store = store.ok_or_else(|| ProduceError::try_again("a claim check needs --store"))?;
        for (id, body) in batch.bodies() {
            let ended = if let Some(upload) = proxy.uploads.take(id) {
                let waited = timeout_at(self.deadline(), upload.clone()).await;
                waited.or(Err(upload))
            } else {
                if !std::mem::replace(&mut is_prepared, true) {
                    self.retry("the store", || store.prepare()).await?;
                }
                let (services, topic) = (proxy.services.clone(), batch.target.topic.clone());
                let mut put = Box::pin(async move {
                    let stored = match &services.store {
                        Some(store) => store
                            .put(&topic, id, body)
                            .await
                            .map_err(|it| it.to_string()),
                        None => Err("there is no store".to_owned()),
                    };
                    (Instant::now(), stored)
                });
                let waited = timeout_at(self.deadline(), &mut put).await;
                waited.map_err(|_| self.detach(put, batch))
            };
            match ended {
                Ok((_, Err(cause))) => return Err(ProduceError::try_again(cause)),
                Ok(stored) => begun.push((id, ready(stored).boxed().shared())),
                Err(upload) => {
                    begun.push((id, upload));
                    proxy.uploads.0.lock().extend(begun);
                    return Ok(BatchEvent::BodiesUnderWay);
                }
            }
        }
        Ok(BatchEvent::BodiesStored)
    }

    /// The body keeps its batch's records alive, so it takes over their memory from the request.
    fn detach(
        &self,
        put: impl Future<Output = (Instant, Result<(), String>)> + Send + 'static,
        batch: &ProducedBatch,
    ) -> Upload {
        let budget = &self.proxy.services.budget;
        let pool = match batch.batch.codec() {
            Codec::None => budget.requests.clone(),
            _ => budget.inflated.clone(),
        };
        let bytes = batch.records.len_bytes();
        let task = tokio::spawn(async move {
            let hold = async {
                let _held = pool.reserve(bytes).await;
                pending().await
            };
            tokio::select! {
                ended = put => ended,
                ended = hold => ended,
            }
        });
        let ended =
            task.map(|it| it.unwrap_or_else(|error| (Instant::now(), Err(error.to_string()))));
        ended.boxed().shared()
    }
}
