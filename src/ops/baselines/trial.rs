//! A judge that stops at the first state record which the gate asks for, and hands it back.

use crate::format::state::StateRecord;
use crate::gate::{Lookup, Side, TopicBaselines};
use crate::schema::SchemaId;
use crate::services::{GateSource, Judge, JudgeError, LiveSource, Services};

/// Why the gate has no verdict yet.
pub enum Stop {
    /// It asks for this state record.
    Wants(StateRecord),
    Failed(JudgeError),
}

/// Has the pipeline's registry and the given baselines, and hands back every state record.
pub struct Trial<'a> {
    live: LiveSource<'a>,
    pub baselines: TopicBaselines,
}

impl<'a> Trial<'a> {
    pub fn judge(services: &'a Services) -> Judge<'a, Self> {
        let trial = Self {
            live: services.dry_run_judge().source,
            baselines: TopicBaselines::default(),
        };
        Judge::new(&services.gate, trial)
    }
}

impl GateSource for Trial<'_> {
    type Error = Stop;

    fn baselines(&mut self, _: &str) -> Result<TopicBaselines, Stop> {
        Ok(self.baselines.clone())
    }

    fn cached(&self, topic: &str, id: SchemaId, side: Side) -> Lookup {
        self.live.cached(topic, id, side)
    }

    async fn fetch(
        &mut self,
        topic: &str,
        wanted: &[(SchemaId, Side)],
    ) -> Result<Vec<Lookup>, Stop> {
        self.live.fetch(topic, wanted).await.map_err(Stop::Failed)
    }

    async fn append(&mut self, record: &StateRecord) -> Result<(), Stop> {
        Err(Stop::Wants(record.clone()))
    }
}
