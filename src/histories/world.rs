//! Carries a script out, and keeps a story of it for whoever must understand a failure.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep};

use super::checks::{self, Ending, Expectations};
use super::connector::{Connector, Failure};
use super::database::{Database, Op, number_of};
use super::erases::{self, Erases};
use super::headgate::{self, DEAD_LETTER_TOPIC, Listed, STATE_TOPIC, Sidecar, Summary};
use super::script::{Command, IDLE_TIME, Mishap, Script, Step};
use super::{Report, TOPIC};
use crate::clock::now_ms;
use crate::format::state::kind_of;
use crate::kafka::OwnTopic;
use crate::kafka::in_memory::{Broker, Fault, Process};
use crate::ops::replay::{Left, Progress};

/// The longest that a transaction's markers follow its end.
const MARKER_DELAY: Duration = Duration::from_millis(2);
const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// The longest that a release may hold the connector up, whatever becomes of the release.
const MAX_CONNECTOR_PAUSE: Duration = Duration::from_secs(10);
/// An approval can lead to another, where DDL went back and forth during a hold.
const MAX_APPROVALS: usize = 6;

/// What an exactly-once connector does when it has sent all.
#[derive(PartialEq)]
enum Then {
    Commit,
    GoOn,
}

struct RunningCommand {
    process: Process,
    task: JoinHandle<(Option<anyhow::Result<Summary>>, i64)>,
}

pub struct World<'a> {
    script: &'a Script,
    report: &'a mut Report,
    expectations: Expectations,
    began: Instant,
    broker: Arc<Mutex<Broker>>,
    processes: u64,
    database: Database,
    connector: Connector,
    sidecars: [Option<Sidecar>; 2],
    /// The connector's.
    place: usize,
    commands: Vec<RunningCommand>,
    erases: Erases,
    /// The first event since the topic was last made.
    first_event: usize,
    has_approved: bool,
    /// How many letters the command that was last waited for has answered for.
    letters_answered_for: i64,
}

impl<'a> World<'a> {
    pub fn new(script: &'a Script, report: &'a mut Report) -> Self {
        let mut broker = Broker::default();
        broker.create(STATE_TOPIC, 1, OwnTopic::State.created_with());
        broker.create(
            DEAD_LETTER_TOPIC,
            script.setup.dead_letter_partitions,
            OwnTopic::DeadLetters.created_with(),
        );
        let mut world = Self {
            script,
            report,
            expectations: Expectations::of(script),
            began: Instant::now(),
            broker: Arc::new(Mutex::new(broker)),
            processes: 0,
            database: Database::new(script.setup),
            connector: Connector::new(script.setup.is_transactional),
            sidecars: [None, None],
            place: 0,
            commands: Vec::new(),
            erases: Erases::default(),
            first_event: 0,
            has_approved: false,
            letters_answered_for: 0,
        };
        world.create_topic();
        world
    }

    pub async fn run(&mut self) -> anyhow::Result<()> {
        self.sidecar().await;
        for step in &self.script.steps {
            match step {
                Step::Source(_) | Step::Erase { .. } => {}
                // A transaction stays open across these, unless a command must be waited for.
                Step::Send | Step::Let { .. } | Step::AbortTransaction | Step::OutwaitCommands => {
                    self.send(Then::GoOn).await?
                }
                Step::Start { .. } if self.commands.is_empty() => self.send(Then::GoOn).await?,
                _ => self.send(Then::Commit).await?,
            }
            self.tell(format_args!("{step:?}"));
            self.take(*step).await?;
        }
        self.send(Then::Commit).await?;
        sleep(MARKER_DELAY).await;
        let left = self.finish().await?;
        self.erases.finish(self.report).await?;
        let mut listed = match self.expectations.may_discard || !left.is_empty() {
            true => self.process().run(headgate::list()).await.unwrap()?,
            false => Listed::default(),
        };
        sleep(MARKER_DELAY).await;
        let mut broker = self.broker.lock();
        ensure!(!broker.has_seen_a_panic, "a process has panicked");
        broker.write_markers();
        listed.discarded.extend(erases::discarded(&broker));
        let ending = Ending {
            setup: self.script.setup,
            expectations: &self.expectations,
            database: &self.database,
            connector: &self.connector,
            first_event: self.first_event,
            topic: &broker.topics[TOPIC],
            left: &left,
            listed: &listed,
        };
        checks::at_the_end(&ending, self.report)
    }

    /// Adds what the topics hold to the story.
    pub fn tell_topics(&mut self) {
        let broker = self.broker.lock();
        self.report.story.push(format!("`{STATE_TOPIC}`:"));
        for committed in broker.topics[STATE_TOPIC].committed(true) {
            let record = committed.record.content;
            let value = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
            let brief = value.split(r#""schema":"#).next().unwrap().replace('"', "");
            let (ms, kind) = (
                record.timestamp % 1_000_000,
                kind_of(record.key.as_deref().unwrap()),
            );
            self.report
                .story
                .push(format!("{:8.3}  {kind} {brief:.150}", ms as f64 / 1000.0));
        }
        for topic in [TOPIC, DEAD_LETTER_TOPIC] {
            self.report
                .story
                .push(format!("`{topic}`, in the order of writing:"));
            for committed in broker.topics[topic].committed(true) {
                let record = committed.record;
                let (number, headers) = (number_of(&record.content), record.content.headers.view());
                let labels = ["replay.rank", "partition", "position", "rule"].map(|name| {
                    let value = headers.last(&format!("headgate.{name}"));
                    value.map_or(String::new(), |it| format!(" {name}={}", it.escape_ascii()))
                });
                self.report.story.push(format!(
                    "  partition {} offset {}: #{number} {:?}{}",
                    record.partition,
                    record.place.offset,
                    self.database.events[number].op,
                    labels.concat()
                ));
            }
        }
    }

    fn tell(&mut self, what: std::fmt::Arguments<'_>) {
        let seconds = self.began.elapsed().as_secs_f64();
        self.report.story.push(format!("{seconds:8.3}  {what}"));
    }

    fn process(&mut self) -> Process {
        self.processes += 1;
        Process::new(&self.broker, self.script.seed << 8 | self.processes)
    }

    fn create_topic(&mut self) {
        let (setup, mut broker) = (self.script.setup, self.broker.lock());
        let policy = ["delete", "compact"][usize::from(setup.is_compacted)];
        let old = broker.topics.get(TOPIC).map(|it| it.partitions.len());
        let kept_ms = (setup.tombstone_hours * 3_600_000).to_string();
        let configs = [
            ("cleanup.policy", policy),
            ("delete.retention.ms", &kept_ms),
        ];
        broker.create(TOPIC, old.unwrap_or(setup.partitions), &configs);
        self.connector.restart(&broker);
        self.first_event = self.database.events.len();
    }

    async fn take(&mut self, step: Step) -> anyhow::Result<()> {
        match step {
            Step::Source(change) => self.database.apply(change),
            Step::Send => {}
            Step::Start { command, is_rival } => {
                if !is_rival {
                    self.await_commands().await?;
                }
                self.start(vec![command])?;
            }
            Step::Let { moments, then_ms } => {
                if let Some(command) = self.commands.last() {
                    let (signal, reached) = oneshot::channel();
                    let stall = Fault::Stall(Duration::from_millis(then_ms), Some(signal));
                    command.process.after(moments, stall);
                    if reached.await.is_ok() {
                        self.report.count("a write or a mishap during a command");
                    }
                }
            }
            Step::Erase { force, mishap } => {
                let process = self.process();
                if let Some((moments, mishap)) = mishap {
                    process.after(moments, fault(mishap));
                }
                self.erases.start(process, force, mishap.is_some());
            }
            Step::AwaitCommands => drop(self.await_commands().await?),
            Step::OutwaitCommands => {
                // In leaps, which spare a waiting command most of its requests.
                while !self.commands.iter().all(|it| it.task.is_finished()) {
                    advance(Duration::from_secs(4)).await;
                    sleep(Duration::from_millis(20)).await;
                }
                let summary = self.await_commands().await?.unwrap_or_default();
                for left in summary.jobs.iter().flat_map(|job| &job.left) {
                    let changes =
                        ["no change waits", "its change waits"][usize::from(summary.has_changes)];
                    self.report.count(&format!("{}, and {changes}", left.cause));
                }
            }
            Step::ToCommand {
                after_moments,
                mishap,
            } => {
                if let Some(command) = self.commands.last() {
                    command.process.after(after_moments, fault(mishap));
                }
            }
            Step::ToSidecar {
                after_moments,
                mishap,
            } => (self.sidecar().await.process).after(after_moments, fault(mishap)),
            Step::MoveConnector => {
                self.place = 1 - self.place;
                self.connector.restart(&self.broker.lock());
            }
            Step::AbortTransaction => self.connector.restart(&self.broker.lock()),
            Step::AddPartition => {
                let mut broker = self.broker.lock();
                let topic = broker.topics.get_mut(TOPIC).unwrap();
                topic.partitions.push(Default::default());
            }
            Step::Recreate => {
                self.create_topic();
                self.database.snapshot();
            }
            Step::KeepTombstones { hours } => {
                let mut broker = self.broker.lock();
                let configs = &mut broker.topics.get_mut(TOPIC).unwrap().configs;
                configs.insert("delete.retention.ms", (hours * 3_600_000).to_string());
            }
            Step::Idle => self.let_pass(IDLE_TIME).await?,
            Step::Clean { hours } => {
                self.clean();
                if hours > 0 {
                    self.let_pass(Duration::from_hours(hours)).await?;
                    self.clean();
                }
            }
        }
        Ok(())
    }

    /// Time leaps, and no process runs meanwhile. So sidecars first get to read what was decided.
    async fn let_pass(&mut self, time: Duration) -> anyhow::Result<()> {
        self.await_commands().await?;
        sleep(Duration::from_millis(50)).await;
        advance(time).await;
        Ok(())
    }

    fn clean(&mut self) {
        let mut broker = self.broker.lock();
        for name in [TOPIC, STATE_TOPIC] {
            let topic = broker.topics.get_mut(name).unwrap();
            let settings = topic.settings();
            let retention_ms: i64 = topic.configs["retention.ms"].parse().unwrap();
            for partition in &mut topic.partitions {
                if !settings.compacted {
                    partition.expire(now_ms() - retention_ms);
                } else if partition.compact(now_ms(), settings.delete_retention_ms) > 0 {
                    self.report.count("a tombstone that compaction removed");
                }
            }
        }
    }

    /// The connector's sidecar, which is started if it does not run.
    async fn sidecar(&mut self) -> &Sidecar {
        let place = self.place;
        if (self.sidecars[place].take_if(|it| it.process.is_killed())).is_some() {
            self.tell(format_args!("  the sidecar was killed"));
            self.report.count("a killed sidecar");
        }
        if self.sidecars[place].is_none() {
            let sidecar = Sidecar::start(self.process(), self.script.setup, place);
            self.sidecars[place] = Some(sidecar.await);
        }
        self.sidecars[place].as_ref().unwrap()
    }

    /// Returns once the connector has had all events acknowledged.
    async fn send(&mut self, then: Then) -> anyhow::Result<()> {
        let mut began = Instant::now();
        loop {
            if self.connector.in_flight.is_empty() {
                began = Instant::now();
                let partitions = self.broker.lock().topics[TOPIC].partitions.len();
                self.connector.fill(&self.database.events, partitions);
                for (partition, numbers) in self.connector.in_flight.clone() {
                    let event = |number: &usize| (*number, self.database.events[*number].op);
                    let events = Vec::from_iter(numbers.iter().map(event));
                    self.tell(format_args!("  to partition {partition}: {events:?}"));
                }
            }
            let is_sent = self.connector.in_flight.is_empty();
            if is_sent && (then == Then::GoOn || !self.connector.has_open_transaction()) {
                return Ok(());
            }
            if !self.connector.is_connected() {
                let stream = self.sidecar().await.connect();
                self.connector.connect(stream);
            }
            let outcome = match is_sent {
                true => self.connector.commit().await,
                false => self.connector.send(&self.database.events).await,
            };
            match outcome {
                Ok(()) => {}
                Err(Failure::Retriable(cause)) => {
                    self.tell(format_args!("  refused: {cause}"));
                    if cause.contains("paused") {
                        self.report.count("a pause that refused the connector");
                    }
                    sleep(RETRY_BACKOFF).await;
                }
                Err(Failure::Disconnected) => self.connector.recover(&self.broker.lock()),
                Err(Failure::Fatal(cause)) => bail!("the connector fails: {cause}"),
            }
            let allowed = MAX_CONNECTOR_PAUSE + self.expectations.sidecar_stalls;
            ensure!(began.elapsed() < allowed, "the connector is held up");
        }
    }

    fn start(&mut self, commands: Vec<Command>) -> anyhow::Result<()> {
        let approves = |it: &Command| matches!(it, Command::Approve | Command::Release);
        if !self.has_approved && commands.iter().any(approves) {
            self.has_approved = true;
            let topic = &self.broker.lock().topics[TOPIC];
            checks::before_any_approval(self.script.setup, &self.database, topic)?;
        }
        let (process, setup) = (self.process(), self.script.setup);
        let (running, broker) = (process.clone(), self.broker.clone());
        // Only a release waits until the sidecars have read an approval.
        let letters_before = (!commands.contains(&Command::Release)).then(|| letters(&broker));
        let task = tokio::spawn(async move {
            let told = running.clone().run(headgate::run(commands, setup)).await;
            running.exit();
            (told, letters_before.unwrap_or_else(|| letters(&broker)))
        });
        self.commands.push(RunningCommand { process, task });
        Ok(())
    }

    /// Returns what the last of them has told.
    async fn await_commands(&mut self) -> anyhow::Result<Option<Summary>> {
        let mut last = None;
        for command in std::mem::take(&mut self.commands) {
            last = match self.await_command(command).await?.transpose() {
                Err(error) if !self.expectations.may_fail => return Err(error),
                Err(_) => None,
                Ok(summary) => summary,
            };
        }
        Ok(last)
    }

    /// `None` if it was killed.
    async fn await_command(
        &mut self,
        command: RunningCommand,
    ) -> anyhow::Result<Option<anyhow::Result<Summary>>> {
        let (told, letters) = command.task.await?;
        self.letters_answered_for = letters;
        match &told {
            None => {
                self.tell(format_args!("  the command was killed"));
                self.report.count("a killed command");
            }
            Some(Err(error)) => self.tell(format_args!("  the command failed: {error:#}")),
            Some(Ok(summary)) => summary.jobs.iter().for_each(|job| self.tell_of(job)),
        }
        Ok(told)
    }

    fn tell_of(&mut self, job: &Progress) {
        let mut counts = vec![
            ("replayed", job.replayed),
            ("rewritten", job.rewritten),
            ("discarded", job.discarded),
            ("repeated", job.repeated),
            ("aborted", job.aborted),
            ("outranked", job.outranked),
            ("resolved elsewhere", job.resolved_elsewhere),
            ("released", job.released.len() as u64),
        ];
        counts.retain(|(_, count)| *count > 0);
        counts.iter().for_each(|(name, _)| self.report.count(name));
        let left = Vec::from_iter(job.left.iter().map(|it| (it.cause, it.count)));
        self.tell(format_args!(
            "  the command ended: {counts:?}, left: {left:?}"
        ));
    }

    /// The operator does what the manual says, with no mishap, until no change waits. Returns what
    /// the last command has left.
    async fn finish(&mut self) -> anyhow::Result<Vec<Left>> {
        let mut last = self.await_commands().await?;
        for sidecar in self.sidecars.iter().flatten() {
            sidecar.process.clear_faults();
        }
        // An operator who is told that all is done runs nothing more.
        if let Some(summary) = last.take_if(|_| self.expectations.ends_with_its_last_command)
            && !summary.has_changes
            && summary.jobs.iter().all(Progress::is_complete)
            && self.letters_answered_for == letters(&self.broker)
        {
            self.report.count("one command was enough");
            return Ok(Vec::new());
        }
        let mut commands = Vec::new();
        if self.database.events.iter().any(|it| it.op == Op::Garbage) {
            commands.push(Command::Discard(Some("malformed")));
        }
        for _ in 0..MAX_APPROVALS {
            commands.extend(match self.script.setup.ends_with_release {
                true => &[Command::Release][..],
                false => &[Command::Approve, Command::Replay],
            });
            self.tell(format_args!("At last, {commands:?}"));
            self.start(std::mem::take(&mut commands))?;
            let command = self.commands.pop().unwrap();
            let told = self.await_command(command).await?;
            let mut summary = told.context("it was killed")??;
            if !summary.has_changes {
                return Ok(summary.jobs.pop().unwrap().left);
            }
        }
        bail!("changes wait however often they are approved")
    }
}

fn letters(broker: &Mutex<Broker>) -> i64 {
    let topic = &broker.lock().topics[DEAD_LETTER_TOPIC];
    topic.partitions.iter().map(|it| it.offsets.end).sum()
}

fn fault(mishap: Mishap) -> Fault {
    match mishap {
        Mishap::Kill => Fault::Kill,
        Mishap::StallSeconds(seconds) => Fault::Stall(Duration::from_secs(seconds), None),
    }
}
