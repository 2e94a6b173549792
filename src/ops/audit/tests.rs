use serde_json::{Value, json};

use super::*;
use crate::policy::{Revision, Stored};

type Record = (&'static str, Value);

/// Each line's `fields`, oldest first. The first `removed` records are gone from the topic.
fn lines(records: &[Record], removed: usize, fields: &[&str]) -> Value {
    let value_of = |fields: &Value| {
        let mut value = json!({"version": 1, "by": "ada"});
        (value.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
        value.to_string().into_bytes()
    };
    let mut policies = Stored::default();
    for (_, fields) in records.iter().filter(|it| it.0 == Revision::KIND) {
        policies.apply(Revision::decode(&value_of(fields)).unwrap());
    }
    let mut entries = Vec::new();
    let mut keep = |entry| entries.push(entry);
    let mut lines = Lines::new(policies, &mut keep);
    for (offset, (kind, fields)) in (0..).zip(records).skip(removed) {
        let key = match kind.contains('/') {
            true => (*kind).to_owned(),
            false => format!("{kind}/{offset}"),
        };
        lines.read((offset, Time(0)), key.as_bytes(), &value_of(fields));
    }
    lines.finish(|_| None);
    entries.sort_by_key(|it| it.offset);
    let shown = |it| Value::from_iter(fields.iter().map(|name| json!(it)[name].clone()));
    entries.iter().map(shown).collect()
}

fn policy(revision: u64, text: Option<&str>) -> Record {
    let fields = json!({"revision": revision, "name": "p", "text": text});
    ("policy", fields)
}

fn mark(outcome: &str, job: Option<&str>, count: Option<u32>) -> Record {
    let serials = Vec::from_iter(count.map(|count| (0, count)));
    let fields = json!({
        "dead_letter_topic": "d", "dead_letter_topic_id": "i", "topic": "t", "partition": 0,
        "dead_letter_partition": 0, "outcome": outcome, "offsets": [], "serials": serials,
        "job": job,
    });
    ("resolved", fields)
}

fn replay(id: &str, state: &str, events: u64) -> Record {
    let job = json!({"id": id, "state": state});
    let fields = json!({"action": "dead-letters-replayed", "events": events, "job": job});
    ("act", fields)
}

#[test]
fn an_edit_that_took_effect_has_both_texts_even_once_earlier_records_are_gone() {
    let file = json!({"action": "policy-stored", "policy": "p", "before": "file"});
    let records = [
        ("act", file),
        policy(1, Some("a")),
        policy(1, Some("lost")),
        policy(2, Some("b")),
        policy(3, None),
    ];
    let texts = |removed| lines(&records, removed, &["before", "after"]);
    assert_eq!(texts(0), json!([["file", "a"], ["a", "b"], ["b", null]]));
    assert_eq!(texts(3), json!([["a", "b"], ["b", null]]));
}

#[test]
fn a_job_is_one_line_however_it_ends_and_whatever_runs_beside_it() {
    let records = [
        replay("whole", "running", 0),
        replay("killed", "running", 0),
        mark("replayed", Some("whole"), Some(5)),
        mark("replayed", Some("killed"), Some(2)),
        mark("repeated", Some("killed"), Some(9)),
        mark("replayed", Some("killed"), Some(1)),
        replay("whole", "done", 7),
        mark("replayed", Some("whole"), Some(2)),
        replay("idle", "running", 0),
        replay("idle", "done", 0),
    ];
    assert_eq!(
        lines(&records, 0, &["job", "state", "events"]),
        json!([
            ["whole", "done", 7],
            ["killed", "interrupted", 3],
            ["idle", "done", 0]
        ])
    );
}

#[test]
fn marks_of_an_earlier_release_give_a_line_for_a_replay_and_for_each_discard() {
    let (replayed, discarded) = (mark("replayed", None, None), mark("discarded", None, None));
    let marker = ("", json!({}));
    let records = [
        &replayed, &marker, &replayed, &marker, &discarded, &discarded, &marker, &discarded,
    ];
    assert_eq!(
        lines(&records.map(Clone::clone), 0, &["offset", "events"]),
        json!([[0, null], [4, null], [7, null]])
    );
}

#[test]
fn an_approval_by_a_permit_or_at_the_end_of_a_release_names_its_columns() {
    let permit = json!({
        "id": "p", "topic": "t", "rules": ["field-removed"], "columns": ["note"], "expires_ms": 0,
    });
    let release = json!({"id": "b", "topic": "t", "differences": ["`id` was widened"]});
    let approval = |id, permit| json!({"id": id, "topic": "t", "approved": true, "permit": permit});
    let records = [
        ("permit", permit),
        ("after-backlog", release),
        ("decision", approval("a", Some("p"))),
        ("decision", approval("b", None)),
    ];
    let lines = lines(&records, 0, &["change", "what"]);
    assert_eq!(lines[2], json!(["a", "field-removed in `note`"]));
    assert_eq!(lines[3], json!(["b", "`id` was widened"]));
}

#[test]
fn a_change_is_approved_once_unless_its_baseline_is_forgotten() {
    let approval = || {
        (
            "decision",
            json!({"id": "c", "topic": "t", "approved": true}),
        )
    };
    let forgetting = ("act", json!({"action": "baselines-forgotten"}));
    let records = [approval(), approval(), forgetting, approval()];
    assert_eq!(lines(&records, 0, &["offset"]), json!([[0], [2], [3]]));
}

#[test]
fn an_act_that_is_reported_twice_is_one_line_and_one_of_a_later_release_is_kept() {
    let edit = ("act/same", json!({"action": "policy-file-edited"}));
    let records = [edit.clone(), ("act", json!({"action": "new"})), edit];
    assert_eq!(
        lines(&records, 0, &["action"]),
        json!([["policy-file-edited"], ["other"]])
    );
}
