//! The gate as a whole.

use std::sync::Arc;

use super::schemas::FORMATS;
use super::{assert_printable, split, text};
use crate::gate::{Claim, Event, Gate, Ledger, Lookup, Side, Verdict};
use crate::policy::{Policies, Policy};
use crate::schema::{Definition, Schema, SchemaId};

/// One topic on one sidecar, whose claims all win at once.
#[derive(Default)]
struct Scene {
    gate: Gate,
    ledger: Ledger,
    policy: Policy,
    registry: Vec<Arc<Schema>>,
    claims: Vec<Claim>,
}

/// A policy's settings, then steps, each of which starts with a letter:
///
/// | Letter | The rest is |
/// |---|---|
/// | `k`, `h` | The key, or the schema id header, of the records that follow |
/// | `v`, `t` | A record's value; nothing, for a tombstone |
/// | `a`, `r` | Nothing. Every pending change is approved, or rejected |
/// | `0`, `1`, `2` | The registry's next schema: Avro, JSON Schema or Protobuf |
///
/// No claim is asked for twice, and no verdict depends on a cache or on a quick path.
pub fn history(input: &[u8]) -> bool {
    play(input).is_some_and(|claims| !claims.is_empty())
}

/// What the steps write to the state topic.
pub fn play(input: &[u8]) -> Option<Vec<Claim>> {
    let parts = split(input);
    let file = (
        "fuzz.toml".into(),
        format!("topics = ['*']\n{}", text(parts[0])),
    );
    let mut scene = Scene {
        policy: Policy::clone(&*Policies::parse(&[file], &[]).ok()?.governing("t")?),
        ..Scene::default()
    };
    let (mut key, mut id) = (None, None);
    for (letter, rest) in parts[1..].iter().filter_map(|it| it.split_first()).take(32) {
        match letter {
            b'k' => key = Some(rest),
            b'h' => id = Some(rest),
            b'v' | b't' => scene.send(&Event {
                key,
                value: Some(rest).filter(|_| *letter == b'v'),
                header: &|name| id.filter(|_| name.contains("value")),
            }),
            b'a' | b'r' => scene.decide(*letter == b'a'),
            b'0'..=b'2' => {
                let definition = Definition::new(FORMATS[usize::from(letter - b'0')], text(rest));
                scene.registry.push(Arc::new(Schema::new(definition)));
            }
            _ => {}
        }
    }
    Some(scene.claims)
}

impl Scene {
    fn lookup(&self, id: SchemaId) -> Lookup {
        let found = match id {
            SchemaId::Id(id) => self.registry.get(id as usize),
            SchemaId::Guid(_) => self.registry.first(),
        };
        found.cloned().map_or(Lookup::Unknown, Lookup::Found)
    }

    fn ask(&self, gate: &Gate, ledger: &Ledger, event: &Event<'_>) -> Verdict {
        let schemas = |id, _| self.lookup(id);
        let mut judge = gate.batch("t", &self.policy, ledger, &schemas);
        let verdict = judge.judge(event);
        assert_eq!(judge.judge(event), verdict);
        verdict
    }

    fn apply(&mut self, claim: Claim) {
        self.ledger.apply(claim.kind, 0, &claim.value).unwrap();
        self.claims.push(claim);
    }

    fn send(&mut self, event: &Event<'_>) {
        // White space at the end closes every quick way for Connect JSON, and means nothing.
        let is_connect =
            |value: &&[u8]| value.starts_with(b"{\"schema\":") && value.ends_with(b"}");
        let spaced = event.value.filter(is_connect).map(|it| [it, b" "].concat());
        let spaced = spaced.filter(|_| (event.header)("value").is_none());
        loop {
            let verdict = self.ask(&self.gate, &self.ledger, event);
            let value = spaced.as_deref().or(event.value);
            let same = Event {
                value,
                header: &|name| (event.header)(name),
                ..*event
            };
            match (
                &verdict,
                self.ask(&Gate::default(), &self.ledger.fork("t"), &same),
            ) {
                (Verdict::Violation(ours), Verdict::Violation(cold)) if spaced.is_some() => {
                    assert_eq!((ours.rule, &ours.change), (cold.rule, &cold.change));
                }
                (_, cold) => assert_eq!(verdict, cold),
            }
            match verdict {
                Verdict::Pass => break,
                Verdict::Violation(it) => break assert_printable(&(it.path.clone() + &it.reason)),
                Verdict::NeedsSchema(id, _) => panic!("schema {id} was already looked up"),
                Verdict::NeedsClaim(claim) => {
                    assert!(!self.claims.contains(&claim), "a claim was asked for twice");
                    self.apply(claim);
                }
            }
        }
        for side in [Side::Key, Side::Value] {
            self.gate
                .show(event, side, self.policy.framing, &|id, _| self.lookup(id));
        }
    }

    fn decide(&mut self, approve: bool) {
        let decision = |change: &&crate::gate::Pending| match approve {
            true => change.approve("ada"),
            false => change.reject("ada"),
        };
        let claims: Vec<_> = self.ledger.pending_changes().iter().map(decision).collect();
        claims.into_iter().for_each(|claim| self.apply(claim));
    }
}
