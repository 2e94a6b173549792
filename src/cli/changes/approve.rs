//! `headgate changes approve`: at once, or with `--replay` as an ordered release.

use std::io::{IsTerminal, stderr, stdin};
use std::process::ExitCode;

use serde_json::json;

use super::{Decision, details, for_a_terminal, heading};
use crate::cli::replay_progress::{Summary, exit_code, run_with_bar};
use crate::cli::scope::Purpose;
use crate::cli::sizes::BatchSizes;
use crate::ops::changes::{Approval, Change, ChangeError, Changes, Opens, Status};
use crate::ops::replay::Replay;
use crate::services::Services;

#[derive(clap::Args)]
pub struct Arguments {
    /// Replay the held events first, so that no new event overtakes them
    #[arg(long)]
    replay: bool,
    /// Do not ask first; off a terminal, nothing is ever asked
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    sizes: BatchSizes,
    #[command(flatten)]
    pub(super) decision: Decision,
}

impl Arguments {
    pub(super) fn purpose(&self) -> Purpose {
        match self.replay {
            true => Purpose::Replay(self.sizes.given()),
            false => Purpose::Approve,
        }
    }

    pub(super) async fn run(&self, services: &Services) -> anyhow::Result<ExitCode> {
        let Decision { choice, by, common } = &self.decision;
        let changes = Changes::of(services);
        // An approval that was killed after its last step is run again like any other.
        if let Some(id) = &choice.id
            && let Err(done) = changes.get(id)
            && let ChangeError::AlreadyApproved { topic, .. } = &done
        {
            if self.replay {
                choice.check_topic(id, topic)?;
                return self.release(services, topic, Vec::new()).await;
            }
            let json = json!({"id": id, "status": Status::Approved});
            common.print(&json, vec![format!("Nothing to do: {done}.")])?;
            return Ok(ExitCode::SUCCESS);
        }
        let chosen = choice.among(changes)?;
        if !self.yes && !chosen.is_empty() && !self.confirm(&chosen)? {
            eprintln!("Nothing was approved.");
            return Ok(ExitCode::FAILURE);
        }
        let ids: Vec<_> = chosen.iter().map(|it| it.id.clone()).collect();
        let topic = chosen.first().map(|it| &it.topic).or(choice.topic.as_ref());
        if let Some(topic) = topic.filter(|_| self.replay) {
            let (approvals, outcome) = changes.approve_all(&ids, by, Opens::AfterBacklog).await;
            outcome?;
            return self.release(services, topic, approvals).await;
        }
        let (approvals, outcome) = changes.approve_all(&ids, by, Opens::AtOnce).await;
        if outcome.is_ok() || !approvals.is_empty() {
            let lines = approvals.iter().flat_map(receipt).collect();
            choice.print(common, &approvals, lines)?;
        }
        outcome?;
        Ok(ExitCode::SUCCESS)
    }

    async fn release(
        &self,
        services: &Services,
        topic: &str,
        mut approvals: Vec<Approval>,
    ) -> anyhow::Result<ExitCode> {
        let Decision { by, common, .. } = &self.decision;
        if !common.json && !approvals.is_empty() {
            common.print(&(), approvals.iter().flat_map(receipt).collect())?;
        }
        let progress = run_with_bar(&Replay::release(topic, by), services).await?;
        for Approval { change, .. } in &mut approvals {
            if Changes::of(services).get(&change.id).is_err() {
                (change.status, change.releasing, change.adapting) =
                    (Status::Approved, false, false);
            }
        }
        let summary = Summary {
            dry_run: false,
            progress: &progress,
        };
        let json = json!({"changes": approvals, "replay": summary});
        common.print(&json, summary.lines())?;
        Ok(exit_code(&progress))
    }

    fn confirm(&self, chosen: &[Change]) -> std::io::Result<bool> {
        if !stdin().is_terminal() || !stderr().is_terminal() {
            return Ok(true);
        }
        let lines: Vec<_> = chosen.iter().flat_map(|it| details(it, None)).collect();
        let has_none_held = |it: &Change| it.adapting && it.refused_events == 0;
        let caution = match self.replay || chosen.iter().all(has_none_held) {
            true => "",
            false => "Without --replay, new events can overtake the held ones.\n",
        };
        eprint!("{}\n\n{caution}Approve? [y/N] ", for_a_terminal(&lines));
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    }
}

fn receipt(approval: &Approval) -> Vec<String> {
    let mut lines = vec![format!("Approved {}.", heading(&approval.change))];
    for it in &approval.registered {
        lines.push(format!(
            "  Registered under {} as id {}.",
            it.subject, it.id
        ));
    }
    let warnings = approval.warnings.iter();
    lines.extend(warnings.map(|it| format!("  Warning: {it}")));
    lines
}
