//! How a replay, a release or a discard shows its progress: a bar, a summary and an exit code.

use std::process::ExitCode;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::stop::StopSignals;
use crate::ops::dead_letters::DeadLetters;
use crate::ops::replay::{Progress, Replay};
use crate::services::Services;
use crate::text::counted;

pub fn exit_code(progress: &Progress) -> ExitCode {
    match progress.is_complete() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    }
}

/// A first signal stops it once its open transaction is committed, and a second at once.
pub async fn run_with_bar(replay: &Replay, services: &Services) -> anyhow::Result<Progress> {
    let dead_letters = DeadLetters::connect(services).await?;
    let mut stop = StopSignals::catch()?;
    let style = "{wide_bar} {human_pos}/{human_len} dead letters, {eta} left";
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(style)?);
    let (progress, mut seen) = watch::channel(Progress::default());
    let cancel = CancellationToken::new();
    let mut job = Box::pin(replay.run(&dead_letters, &progress, &cancel));
    let outcome = loop {
        tokio::select! {
            outcome = &mut job => break outcome,
            _ = seen.changed() => {
                let now = seen.borrow_and_update();
                bar.set_length(now.total);
                bar.set_position(now.done());
            }
            () = stop.next() => {
                anyhow::ensure!(!cancel.is_cancelled(), "stopped at once; run it again to go on");
                bar.suspend(|| eprintln!("Stopping once the open transaction is committed."));
                cancel.cancel();
            }
        }
    };
    bar.finish_and_clear();

    let progress = progress.borrow().clone();
    outcome.with_context(|| {
        let replayed = counted(progress.replayed, "dead letter");
        format!("the replay ended early, after {replayed}, and can be run again")
    })?;
    Ok(progress)
}

#[derive(Serialize)]
pub struct Summary<'a> {
    pub dry_run: bool,
    #[serde(flatten)]
    pub progress: &'a Progress,
}

impl Summary<'_> {
    pub fn lines(&self) -> Vec<String> {
        let progress = self.progress;
        let verb = if self.dry_run {
            "Would replay"
        } else {
            "Replayed"
        };
        let mut lines = vec![match progress.total == 0 && !progress.stopped {
            true => "No dead letter waits.".to_owned(),
            false => format!("{verb} {}.", counted(progress.replayed, "dead letter")),
        }];
        let notes = [
            (progress.rewritten, "newer records written again after them"),
            (progress.repeated, "skipped as repeats from a retry"),
            (
                progress.aborted,
                "skipped since their transaction was aborted",
            ),
            (
                progress.outranked,
                "skipped since a truncate came after them; `replay --force ID` writes one",
            ),
            (
                progress.resolved_elsewhere,
                "resolved by someone else meanwhile",
            ),
            (
                progress.not_waiting,
                "records of the file match no waiting dead letter",
            ),
        ];
        let notes = notes.into_iter().filter(|(number, _)| *number > 0);
        lines.extend(notes.map(|(number, what)| format!("{number:>9}  {what}")));
        for left in &progress.left {
            lines.push(format!(
                "{:>9}  left on {}: {}",
                left.count, left.topic, left.cause
            ));
            lines.push(format!("{:>9}  {}", "", left.reason));
        }
        let released = progress.released.iter();
        lines.extend(released.map(|topic| format!("Released {topic}.")));
        if progress.stopped {
            lines.push("Stopped before the end; run it again to go on.".to_owned());
        }
        lines
    }
}
