//! The ways in which a request waits, each within its deadline: for something that is down, for
//! memory, and for the broker.

use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::protocol::Request;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep, timeout_at};

use super::ProduceDriver;
use crate::budget::{Pool, Reserved};
use crate::kafka::{Call, LinkError};
use crate::protocol::ProduceError;
use crate::protocol::produce::CloseReason;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

impl ProduceDriver<'_> {
    pub(super) fn deadline(&self) -> Instant {
        Instant::from_std(self.timing.deadline)
    }

    pub(super) fn may_proceed(&self) -> Result<(), ProduceError> {
        self.timing.may_proceed(&mut self.environment())
    }

    /// Retries something that may be down, for as long as this request waits out an outage.
    pub(super) async fn retry<T, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        what: &str,
        operation: impl Fn() -> F,
    ) -> Result<T, ProduceError> {
        let until = self.outage_deadline();
        let mut reason = None;
        loop {
            match timeout_at(until, operation()).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => reason = Some(error.to_string()),
                Err(_) => break,
            }
            if Instant::now() + RETRY_PAUSE >= until {
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(self.give_up(reason.unwrap_or_else(|| format!("{what} did not answer in time"))))
    }

    /// After one outage, the request's other batches get the time for a healthy answer, and no more.
    pub(super) fn outage_wait(&self) -> Duration {
        match self.notes.lock().has_met_outage {
            true => self.timing.outage_wait.min(RETRY_PAUSE / 2),
            false => self.timing.outage_wait,
        }
    }

    pub(super) fn outage_deadline(&self) -> Instant {
        self.deadline().min(Instant::now() + self.outage_wait())
    }

    pub(super) fn give_up(&self, reason: impl Display) -> ProduceError {
        self.notes.lock().has_met_outage = true;
        ProduceError::try_again(reason)
    }

    pub(super) async fn reserve(
        &self,
        pool: &Pool,
        bytes: usize,
    ) -> Result<Reserved, ProduceError> {
        if let Some(held) = pool.try_reserve(bytes) {
            return Ok(held);
        }
        let reserving = Box::pin(timeout_at(self.deadline(), pool.reserve(bytes)));
        reserving.await.map_err(|_| ProduceError::out_of_time())
    }

    pub(super) async fn reserve_outgoing(&self, bytes: usize) -> Result<Reserved, ProduceError> {
        match bytes {
            0 => Ok(Reserved::default()),
            _ => {
                self.reserve(&self.proxy.services.budget.outgoing, bytes)
                    .await
            }
        }
    }

    /// Asks the broker something on the client's own connection, and so under its identity.
    pub(super) async fn call<R: Request>(
        &self,
        wanted: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, ProduceError> {
        let call = self.begin_call(wanted, body).await?;
        self.end_call(call).await
    }

    pub(super) async fn begin_call<R: Request>(
        &self,
        wanted: i16,
        body: impl FnOnce(i16) -> R,
    ) -> Result<Call<R>, ProduceError> {
        self.may_proceed()?;
        let asking = (self.connection.broker).call(None, &self.header, wanted, body);
        let result = timeout_at(self.deadline(), asking).await;
        self.check_link(result).map_err(ProduceError::try_again)
    }

    pub(super) async fn end_call<R: Request>(
        &self,
        call: Call<R>,
    ) -> Result<R::Response, ProduceError> {
        let result = timeout_at(self.deadline(), call.answer()).await;
        let answer = self.check_link(result).map_err(ProduceError::try_again);
        Ok(answer?.0)
    }

    /// A link that failed, or still owes a response, is of no further use.
    pub(super) fn check_link<T>(
        &self,
        result: Result<Result<T, LinkError>, Elapsed>,
    ) -> Result<T, String> {
        let result = result.unwrap_or_else(|elapsed| Err(LinkError::Io(elapsed.into())));
        result.map_err(|error| {
            let reason = format!("the broker did not answer: {error}");
            self.connection.broker.close();
            self.connection
                .state
                .lock()
                .close(CloseReason::BrokerFailed);
            self.state.lock().broker_error.get_or_insert(error.into());
            reason
        })
    }
}
