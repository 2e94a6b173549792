//! The gate as a whole.

use std::sync::Arc;

use super::schemas::FORMATS;
use super::{assert_printable, split, text};
use crate::format::state::StateRecord;
use crate::gate::{Adapted, Baselines, Event, Gate, Lookup, Registration, Side, Verdict};
use crate::policy::{Policies, Policy};
use crate::schema::{Definition, Schema, SchemaId};
use crate::wire::HeaderList;

/// One topic on one sidecar, whose state records all win at once.
#[derive(Default)]
struct Scene {
    gate: Gate,
    baselines: Baselines,
    policy: Policy,
    registry: Vec<Arc<Schema>>,
    records: Vec<StateRecord>,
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
/// No state record is asked for twice, and no verdict depends on a cache or on a quick path.
/// An adapted value is valid under the schema that it names.
pub fn history(input: &[u8]) -> bool {
    play(input).is_some_and(|records| !records.is_empty())
}

/// What the steps write to the state topic.
pub fn play(input: &[u8]) -> Option<Vec<StateRecord>> {
    let parts = split(input);
    let file = (
        "fuzz.toml".into(),
        format!("topics = ['*']\n{}", text(parts[0])),
    );
    let mut scene = Scene {
        policy: Policy::clone(&*Policies::parse(&[file], &[]).ok()?.governing("t")?),
        ..Scene::default()
    };
    let (mut key, mut headers) = (None, HeaderList::default());
    for (letter, rest) in parts[1..].iter().filter_map(|it| it.split_first()).take(32) {
        match letter {
            b'k' => key = Some(rest),
            b'h' => {
                for name in ["__value_schema_id", "apicurio.value.contentId"] {
                    headers.push(name.as_bytes(), Some(rest));
                }
            }
            b'v' | b't' => scene.send(&Event {
                key,
                value: Some(rest).filter(|_| *letter == b'v'),
                headers: headers.view(),
            }),
            b'a' | b'r' => scene.decide(*letter == b'a'),
            b'0'..=b'2' => {
                let definition = Definition::new(FORMATS[usize::from(letter - b'0')], text(rest));
                scene.registry.push(Arc::new(Schema::new(definition)));
            }
            _ => {}
        }
    }
    Some(scene.records)
}

impl Scene {
    fn lookup(&self, id: SchemaId) -> Lookup {
        let found = match id {
            SchemaId::Id(id) => self.registry.get(id as usize),
            SchemaId::Guid(_) => self.registry.first(),
        };
        found.cloned().map_or(Lookup::Unknown, Lookup::Found)
    }

    fn ask(&self, gate: &Gate, baselines: &Baselines, event: &Event<'_>) -> Verdict {
        let schemas = |id, _| self.lookup(id);
        let baselines = baselines.of("t");
        let registered = |schema: &Schema| {
            let id = self.registry.iter().position(|it| **it == *schema);
            id.map_or(Registration::NotAsked, |id| {
                Registration::Done(id as u32, self.registry[id].clone())
            })
        };
        let judge = gate.batch("t", &self.policy, &baselines, &schemas);
        let mut judge = judge.knowing(&registered);
        let verdict = judge.judge(event);
        assert_eq!(judge.judge(event), verdict);
        verdict
    }

    fn apply(&mut self, record: StateRecord) {
        self.baselines.apply(record.kind, 0, &record.value).unwrap();
        self.records.push(record);
    }

    fn send(&mut self, event: &Event<'_>) {
        // White space means nothing, and closes every quick way for Connect JSON and for plain JSON.
        let spaced = event.value.and_then(|it| match it {
            [.., b'}'] if it.starts_with(b"{\"schema\":") => Some([it, b" "].concat()),
            _ if it.starts_with(b"{\"before\":") => Some([b" ", it].concat()),
            _ => None,
        });
        let spaced = spaced.filter(|_| event.headers.count() == 0);
        loop {
            let verdict = self.ask(&self.gate, &self.baselines, event);
            let value = spaced.as_deref().or(event.value);
            let same = Event { value, ..*event };
            match (
                &verdict,
                self.ask(&Gate::default(), &self.baselines.fork("t"), &same),
            ) {
                (Verdict::Violation(ours), Verdict::Violation(cold)) if spaced.is_some() => {
                    assert_eq!((ours.rule, &ours.change), (cold.rule, &cold.change));
                }
                (Verdict::Adapted(_), Verdict::Adapted(_)) if spaced.is_some() => {}
                (_, cold) => assert_eq!(verdict, cold),
            }
            match verdict {
                Verdict::Pass => break,
                Verdict::Violation(it) => break assert_printable(&(it.path.clone() + &it.reason)),
                Verdict::Adapted(adapted) => break self.check_adapted(event, &adapted),
                Verdict::NeedsRegistration(written) => self.registry.push(written.schema),
                Verdict::NeedsApproval(id) => panic!("change {id} has no permit"),
                Verdict::NeedsSchema(id, _) => panic!("schema {id} was already looked up"),
                Verdict::NeedsStateRecord(record) => {
                    assert!(
                        !self.records.contains(&record),
                        "a state record was asked for twice"
                    );
                    self.apply(record);
                }
            }
        }
        for side in [Side::Key, Side::Value] {
            self.gate
                .show(event, side, self.policy.framing, &|id, _| self.lookup(id));
        }
    }

    fn check_adapted(&self, event: &Event<'_>, adapted: &Adapted) {
        let mut value = Vec::new();
        (adapted.write_value(event.value.unwrap(), &mut value)).unwrap();
        assert_eq!(value.len(), adapted.value_len());
        let headers = adapted.headers(event);
        let written = Event {
            key: None,
            value: Some(&value),
            headers: headers.as_ref().map_or(event.headers, HeaderList::view),
        };
        if let Verdict::Violation(it) = self.ask(&self.gate, &self.baselines, &written) {
            assert!(it.change.is_some(), "an adapted value is not valid: {it:?}");
        }
    }

    fn decide(&mut self, approve: bool) {
        let decision = |change: &&crate::gate::Pending| match approve {
            true => change.approve("ada"),
            false => change.reject("ada"),
        };
        let records: Vec<_> = self
            .baselines
            .pending_changes()
            .iter()
            .map(decision)
            .collect();
        records.into_iter().for_each(|record| self.apply(record));
    }
}
