//! A registry of headgate's own, kept in the state topic.
//!
//! A call sees all that any sidecar had answered before it, and a write is answered only once it
//! has been read back. So every sidecar gives the same ids, whichever of them a client asks.

mod identity;
mod old_clients;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use self::write::Plan;
use super::{Answer, Call, Failure, RegistryError, check_kind};
use crate::state::State;
use crate::state::catalog::Catalog;

type Reply<T = Value> = Result<T, Failure>;

pub struct BuiltIn {
    state: Arc<State>,
    /// Two edits that are planned against one revision cannot both win.
    turn: Mutex<()>,
}

impl BuiltIn {
    pub fn new(state: Arc<State>) -> Self {
        Self {
            state,
            turn: Mutex::new(()),
        }
    }

    pub async fn call(&self, call: &Call) -> Result<Answer, RegistryError> {
        let call = call.with_context_in_subject();
        if let Some(body) = block_in_place(|| read::unchanging(&self.state.catalog(), &call)) {
            return Ok(old_clients::answer(&call, body));
        }
        self.carry_out(&call, |catalog| route(catalog, &call)).await
    }

    /// Registers with no regard to the subject's compatibility level.
    pub async fn force(&self, subject: &str, call: &Call) -> Result<Answer, RegistryError> {
        let call = &call.with_context_in_subject();
        self.carry_out(call, |catalog| {
            write::register(catalog, subject, call, true)
        })
        .await
    }

    /// Plans against the catalog as it is, again and again if another sidecar edits it first.
    async fn carry_out(
        &self,
        call: &Call,
        plan: impl Fn(&Catalog) -> Reply<Plan>,
    ) -> Result<Answer, RegistryError> {
        self.state.refresh().await?;
        self.state.take_up_copy().await?;
        let mut turn = None;
        loop {
            let planned = block_in_place(|| {
                let catalog = self.state.catalog();
                check_kind(&catalog, true)?;
                if catalog.has_gaps {
                    let cause = "it has edits that this headgate cannot read; upgrade it";
                    return Err(RegistryError::State(cause.into()));
                }
                let planned =
                    |plan: Plan| (plan.edit.map(|edit| catalog.record_of(edit)), plan.body);
                Ok(plan(&catalog).map(planned))
            });
            match planned? {
                Err(failure) => return Ok(failure.into()),
                Ok((Some(_), _)) if turn.is_none() => turn = Some(self.turn.lock().await),
                Ok((Some(record), _)) if !self.state.append_with_timeout(&record).await? => {}
                Ok((_, body)) => return Ok(old_clients::answer(call, body)),
            }
        }
    }
}

/// The answer to a call, and the edit that must win before it is given.
pub fn route(catalog: &Catalog, call: &Call) -> Reply<Plan> {
    let body = match (call.method.as_str(), &call.segments()[..]) {
        ("POST", ["subjects", subject, "versions"]) => {
            return write::register(catalog, subject, call, false);
        }
        ("DELETE", ["subjects", subject]) => return write::delete(catalog, subject, None, call),
        ("DELETE", ["subjects", subject, "versions", version]) => {
            return write::delete(catalog, subject, Some(version), call);
        }
        ("PUT" | "DELETE", ["config", subject @ ..]) if subject.len() <= 1 => {
            return write::level(catalog, subject.first().copied(), call);
        }
        ("PUT" | "DELETE", ["mode", subject @ ..]) if subject.len() <= 1 => {
            return write::mode(catalog, subject.first().copied(), call);
        }
        ("POST", ["subjects", subject]) => read::look_up(catalog, subject, call)?,
        (
            "POST",
            [
                "compatibility",
                "subjects",
                subject,
                "versions",
                version @ ..,
            ],
        ) if version.len() <= 1 => write::test(catalog, subject, version.first().copied(), call)?,
        ("GET", ["config", subject @ ..]) if subject.len() <= 1 => {
            let level = read::setting(&catalog.levels, subject.first().copied(), call, 40408)?;
            json!({ "compatibilityLevel": level })
        }
        ("GET", ["mode", subject @ ..]) if subject.len() <= 1 => {
            let mode = read::setting(&catalog.modes, subject.first().copied(), call, 40409)?;
            json!({ "mode": mode })
        }
        ("GET", ["subjects"]) => read::subjects(catalog, call),
        ("GET", ["subjects", subject, "versions"]) => read::numbers(catalog, subject, call)?,
        ("GET", ["subjects", subject, "metadata"]) => read::by_metadata(catalog, subject, call)?,
        ("GET", ["subjects", subject, "versions", version, part @ ..]) => {
            read::version(catalog, subject, version, part, call)?
        }
        ("GET", ["schemas"]) => read::schemas(catalog, call)?,
        ("GET", ["schemas", kind @ ("ids" | "guids"), id, part @ ..]) => {
            read::schema(catalog, kind, id, part, call)?
        }
        _ => return Err(no_route(call)),
    };
    Ok(Plan { edit: None, body })
}

fn no_route(call: &Call) -> Failure {
    let call = call.describe();
    Failure::new(404, format!("headgate's built-in registry has no {call}"))
}
