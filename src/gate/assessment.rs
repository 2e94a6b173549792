//! What would become of each change between two schemas, for those who ask before it is made.

use serde::Serialize;

use super::{Gate, Rule, Side};
use crate::cdc;
use crate::policy::Policy;
use crate::schema::{Change, Obstacle, Schema, is_under};

/// The serialised names are published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Flows,
    Adapted,
    Held,
}

pub struct Assessed {
    pub change: Change,
    /// Under which the policy refuses it, if it does.
    pub rule: Option<Rule>,
    pub effect: Effect,
}

#[derive(Default)]
pub struct Assessment {
    /// Gravest first.
    pub changes: Vec<Assessed>,
    /// Why nothing would be adapted, though the policy asks for it.
    pub obstacles: Vec<Obstacle>,
}

impl Assessment {
    /// `obstacles` is `None` unless the policy would try to adapt.
    pub fn of(
        policy: &Policy,
        side: Side,
        changes: Vec<Change>,
        obstacles: Option<Vec<Obstacle>>,
    ) -> Self {
        let assess = |change: Change| {
            let is_about = |it: &Obstacle| it.path.is_empty() || is_under(&it.path, &change.path);
            let rule = policy.refuses(side, &change);
            let effect = match (rule, &obstacles) {
                (None, _) => Effect::Flows,
                (Some(_), Some(obstacles)) if !obstacles.iter().any(is_about) => Effect::Adapted,
                (Some(_), _) => Effect::Held,
            };
            Assessed {
                change,
                rule,
                effect,
            }
        };
        Self {
            changes: changes.into_iter().map(assess).collect(),
            obstacles: obstacles.unwrap_or_default(),
        }
    }

    /// What becomes of the schema's events. One change that is held holds them all.
    pub fn effect(&self) -> Effect {
        let held = (!self.obstacles.is_empty()).then_some(Effect::Held);
        let effects = self.changes.iter().map(|it| it.effect);
        effects.chain(held).max().unwrap_or(Effect::Flows)
    }
}

impl Gate {
    /// For two schemas by themselves, with no topic's history.
    pub fn assess(&self, policy: &Policy, side: Side, old: &Schema, new: &Schema) -> Assessment {
        let changes = cdc::changes(old, new);
        let would_try =
            policy.adapts(side) && changes.iter().any(|it| policy.refuses(side, it).is_some());
        let obstacles = would_try.then(|| self.obstacles(policy, old, new));
        Assessment::of(policy, side, changes, obstacles)
    }
}
