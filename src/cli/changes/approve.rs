//! `headgate changes approve`: at once, or with `--replay` as an ordered release.

use std::io::{IsTerminal, stderr, stdin};
use std::process::ExitCode;

use anyhow::ensure;
use serde_json::json;
use wildmatch::WildMatch;

use super::text::{details, for_a_terminal, heading};
use super::{Decision, count_for_a_decision, has_wildcard, topics_of};
use crate::cli::replay_progress::{Summary, exit_code, run_with_bar};
use crate::cli::scope::Purpose;
use crate::cli::sizes::BatchSizes;
use crate::ops::changes::{
    Approval, ApprovalEffects, Change, ChangeError, Changes, Decider, Opens, Status,
};
use crate::ops::dead_letters::Group;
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
                return self.release(services, &[topic], Vec::new()).await;
            }
            let json = json!({"id": id, "status": Status::Approved});
            common.print(&json, vec![format!("Nothing to do: {done}.")])?;
            return Ok(ExitCode::SUCCESS);
        }
        let chosen = choice.among(changes)?;
        let ids: Vec<_> = chosen.iter().map(|it| it.id.clone()).collect();
        let effects = || {
            let topics = topics_of(&chosen).into_iter();
            Vec::from_iter(topics.map(|topic| changes.effects_of_approving(topic, &ids)))
        };
        let shown = effects();
        let mut waiting = count_for_a_decision(services).await;
        if !self.yes && !chosen.is_empty() && stdin().is_terminal() && stderr().is_terminal() {
            if !self.confirm(&chosen, &shown, waiting.as_deref())? {
                eprintln!("Nothing was approved.");
                return Ok(ExitCode::FAILURE);
            }
            waiting = count_for_a_decision(services).await;
            services.state.refresh().await?;
            services.policies.update(None);
            ensure!(
                (shown.iter().zip(&effects())).all(|(was, is)| was.outline() == is.outline()),
                "what this approval affects has changed since it was shown, so nothing was \
                 approved; run the command again"
            );
        }
        let by = Decider {
            by: &by.name,
            waiting: waiting.as_deref(),
        };
        if self.replay {
            let (approvals, outcome) = changes.approve_all(&ids, by, Opens::AfterBacklog).await;
            outcome?;
            // With no change left, this finishes a release that was killed near its end.
            let named = (choice.topic.iter()).filter(|it| chosen.is_empty() || !has_wildcard(it));
            let mut topics = topics_of(&chosen);
            topics.extend(named.filter(|_| choice.id.is_none()).map(String::as_str));
            return self
                .release(services, &Vec::from_iter(topics), approvals)
                .await;
        }
        let (approvals, outcome) = changes.approve_all(&ids, by, Opens::AtOnce).await;
        if outcome.is_ok() || !approvals.is_empty() {
            let mut lines = Vec::from_iter(approvals.iter().flat_map(receipt));
            let also = shown.iter().flat_map(|it| &it.lets_through);
            let also = also.map(|it| format!("Events of {} now pass too.", heading(it)));
            lines.extend(also.filter(|_| outcome.is_ok()));
            choice.print(common, &approvals, lines)?;
        }
        outcome?;
        Ok(ExitCode::SUCCESS)
    }

    /// Takes at least one topic or pattern.
    async fn release(
        &self,
        services: &Services,
        topics: &[&str],
        mut approvals: Vec<Approval>,
    ) -> anyhow::Result<ExitCode> {
        let Decision { by, common, .. } = &self.decision;
        if !common.json && !approvals.is_empty() {
            common.print(&(), approvals.iter().flat_map(receipt).collect())?;
        }
        let mut release = Replay::release(topics[0], &by.name);
        (release.filter.topics).extend(topics[1..].iter().map(|it| WildMatch::new(it)));
        let progress = run_with_bar(&release, services).await?;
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

    fn confirm(
        &self,
        chosen: &[Change],
        effects: &[ApprovalEffects],
        waiting: Option<&[Group]>,
    ) -> std::io::Result<bool> {
        let details = |it: &Change| details(it, waiting.map(|groups| it.events_among(groups)));
        let mut lines: Vec<_> = chosen.iter().flat_map(details).collect();
        for also in effects.iter().flat_map(|it| &it.lets_through) {
            lines.push("This also lets through the events of".into());
            lines.extend(details(also));
        }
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
