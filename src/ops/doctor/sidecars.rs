//! Judges what the state topic says of the sidecars, its records that cannot be read, and whether
//! one of headgate's topics was lost.

use super::Severity::{Advice, Serious, Warning};
use super::{Part, Report};
use crate::kafka::{Cluster, ClusterError};
use crate::state::own_topics::check_not_missing;
use crate::state::{NotUnderstood, Sidecars, State, StateError, Stops, differences};
use crate::text::counted;

pub fn judge(sidecars: &Sidecars, report: &mut Report) {
    if sidecars.all().is_empty() {
        let what = "the sidecars' policies and settings, as none has recorded them";
        return report.unchecked(Part::Kafka, what);
    }
    let running = sidecars.running();
    for difference in differences(&running) {
        report.on(Part::Kafka, &difference.subject).add(
            Warning,
            "sidecars-disagree",
            format!("The sidecars differ in {difference}."),
            "Give all the same files and settings; replay refuses until then. A sidecar that was \
             killed stops counting within a minute, if another runs.",
        );
    }
    for sidecar in running.iter().filter(|it| it.record.is_none()) {
        let what = format!("sidecar {}, which needs a newer doctor", sidecar.name());
        report.unchecked(Part::Kafka, what);
    }
    let count = counted(running.len(), "running sidecar");
    report.checked(Part::Kafka, format!("the policies and settings of {count}"));
}

pub fn judge_unreadable(state_topic: &str, records: &[NotUnderstood], report: &mut Report) {
    for record in records {
        let (severity, effect) = match record.stops {
            Stops::Sidecars => (Serious, "Sidecars and commands of this version stop"),
            Stops::DeadLetterReaders => {
                (Serious, "This version cannot list or replay dead letters")
            }
            Stops::Nobody if record.is_junk_mark() => (Warning, "No dead letter is resolved by it"),
            Stops::Nobody => (Advice, "Something else writes to headgate's topic"),
        };
        let remedy = record.remedy();
        let (initial, rest) = remedy.split_at(1);
        report.on(Part::Kafka, state_topic).add(
            severity,
            "unreadable-state",
            format!("{effect}: {}.", record.problem()),
            format!("{}{rest}.", initial.to_uppercase()),
        );
    }
}

/// `state` is `None` if the state topic is missing or cannot be read.
pub async fn judge_losses(
    cluster: &Cluster,
    state: Option<&State>,
    [state_topic, dead_letter_topic]: [&str; 2],
    report: &mut Report,
) {
    let checked = async {
        let Some(state) = state else {
            return Ok(check_not_missing(cluster, state_topic).await?);
        };
        state.check_not_lost().await?;
        let found = cluster.topic_id(dead_letter_topic).await?;
        Ok(state.check_dead_letter_topic(dead_letter_topic, found)?)
    };
    let (topic, loss, fix) = match checked.await {
        Err(StateError::Cluster(ClusterError::StateLost(topic, loss))) => {
            (topic, loss, "Restore it with `headgate state import`")
        }
        Err(StateError::Cluster(ClusterError::DeadLettersLost(topic, loss))) => {
            (topic, loss, "Put a copy of it back if you have one")
        }
        // The other checks tell of missing rights, and of brokers that do not answer.
        _ => return,
    };
    report.on(Part::Kafka, &topic).add(
        Serious,
        "lost-topic",
        format!("It {loss}, so no sidecar is ready."),
        format!("{fix}. To go on with it as it is, run `headgate state accept-loss`."),
    );
}
