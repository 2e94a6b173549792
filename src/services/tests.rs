//! Services on the embedded broker, and what every driver of the gate gets from the one loop.

use rdkafka::mocking::MockCluster;

use super::*;
use crate::budget::MIN_BYTES;
use crate::format::state::Kind;
use crate::format::state::baselines::Decision;
use crate::policy::{Policies, Rule, Violation};
use crate::wire::OwnedRecord;

pub const LETTERS: &str = "letters";

pub async fn services(kafka: String) -> Services {
    let options = Options {
        access: Access::plain(kafka),
        remote_registry: None,
        objects: None,
        policies: Arc::new(LivePolicies::new(Policies::parse(&[], &[]).unwrap(), false)),
        budget: Arc::new(Budget::new(MIN_BYTES as usize)),
        read_bound: ReadBound::default(),
        dead_letter_topic: LETTERS.into(),
        state_topic: "state".into(),
        max_message_bytes: None,
        chunk_bytes: 1 << 20,
    };
    Services::connect(&options).await.unwrap()
}

/// Connect JSON with one column of this type.
fn row(column_type: &str, value: &str) -> OwnedRecord {
    let schema =
        format!(r#"{{"type":"struct","fields":[{{"field":"a","type":"{column_type}"}}]}}"#);
    let json = format!(r#"{{"schema":{schema},"payload":{{"a":{value}}}}}"#);
    OwnedRecord {
        value: Some(json.into()),
        ..OwnedRecord::default()
    }
}

fn refusal(finding: Finding) -> Arc<Violation> {
    match finding {
        Finding::Refused(violation) => violation,
        Finding::Adapted(adapted) => panic!("it is {adapted:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_record_takes_effect_in_the_middle_of_a_batch() {
    let broker = MockCluster::new(1).unwrap();
    let services = services(broker.bootstrap_servers()).await;
    let (policy, mut approved) = (Policy::default(), Vec::new());
    // The loop calls this between two records, so it stands for a record that takes very long.
    let approve = |_, finding| {
        let id = refusal(finding).change.clone().unwrap();
        let decision = Decision {
            id: id.clone(),
            topic: "t".into(),
            approved: true,
            by: "ada".into(),
            permit: None,
            facts: Default::default(),
        };
        let record = decision.encode();
        let appended = services.state.append_with_timeout(&record);
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(appended))
            .unwrap();
        approved.push(services.state.baselines().approved_on(&id).is_some());
    };
    let batch = [row("int32", "1"), row("boolean", "true")];
    services
        .judge()
        .judge("t", &policy, &batch[..], approve)
        .await
        .unwrap();
    assert_eq!(approved, [true]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_gives_the_verdicts_of_a_real_one_and_writes_nothing() {
    let broker = MockCluster::new(1).unwrap();
    let services = services(broker.bootstrap_servers()).await;
    let batch = [row("int32", "1"), row("boolean", "true"), row("int32", "2")];
    for (mut judge, pending_changes) in [(services.dry_run_judge(), 0), (services.judge(), 1)] {
        let mut refused = Vec::new();
        let note = |index, finding| refused.push((index, refusal(finding).rule));
        judge
            .judge("t", &Policy::default(), &batch[..], note)
            .await
            .unwrap();
        assert_eq!(refused, [(1, Rule::TypeChanged)]);
        assert_eq!(
            services.state.baselines().pending_changes().len(),
            pending_changes
        );
    }
}
