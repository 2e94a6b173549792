//! The shipped sidecar and commands, each as a process of the in-memory Kafka.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::TOPIC;
use super::database::number_of;
use super::script::{Command, Setup};
use crate::budget::{Budget, MIN_BYTES};
use crate::kafka::in_memory::Process;
use crate::kafka::{Access, ReadBound};
use crate::ops::changes::{ChangeError, Changes, Opens};
use crate::ops::dead_letters::{DeadLetters, Filter, Letters, Status};
use crate::ops::pipeline::{Given, Purpose, Sizes, connect};
use crate::ops::replay::{Progress, Replay};
use crate::policy::Policies;
use crate::proxy::{OnDamage, Proxy, Reassemble};
use crate::services::{Options, Services};
use crate::sidecar::{self, Config};
use crate::state::LivePolicies;
use crate::tls::{Acceptor, Stream};

pub const DEAD_LETTER_TOPIC: &str = "headgate.dead-letters";
pub const STATE_TOPIC: &str = "headgate.state";
const OPERATOR: &str = "ada";

/// For the process that calls this.
fn options(policy_files: &[(String, String)]) -> Options {
    let policies = Policies::parse(policy_files, &[DEAD_LETTER_TOPIC, STATE_TOPIC]).unwrap();
    Options {
        access: Access::plain(Process::node().address),
        remote_registry: None,
        objects: None,
        policies: Arc::new(LivePolicies::new(policies, false)),
        budget: Arc::new(Budget::new(MIN_BYTES as usize)),
        read_bound: ReadBound::default(),
        dead_letter_topic: DEAD_LETTER_TOPIC.into(),
        state_topic: STATE_TOPIC.into(),
        max_message_bytes: None,
        chunk_bytes: 1 << 20,
    }
}

pub struct Sidecar {
    pub process: Process,
    proxy: Arc<Proxy>,
}

impl Sidecar {
    /// Returns once it is ready. One that replaces another has the same `place`.
    pub async fn start(process: Process, setup: Setup, place: usize) -> Self {
        let order = ["key", "strict"][usize::from(setup.is_strict)];
        let evolution = ["additive", "frozen"][usize::from(setup.is_frozen)];
        let policy = format!("topics = ['{TOPIC}']\norder = '{order}'\nevolution = '{evolution}'");
        let files = [("shop.toml".to_owned(), policy)];
        let starting = process.clone().run(async move {
            sidecar::without_ports(Config {
                services: options(&files),
                host: format!("pod-{place}"),
                listen: ([127, 0, 0, 1], 0).into(),
                advertise: None,
                client_tls: Acceptor::default(),
                max_connections: 1,
                max_in_flight: 5,
                reassemble: Reassemble::On,
                on_damage: OnDamage::Stop,
                schema_files: Vec::new(),
                connect: None,
                notify: Default::default(),
            })
        });
        let (running, serving) = starting.await.unwrap();
        tokio::spawn(process.clone().run(async { serving.await.unwrap() }));
        running.ready().await;
        let proxy = running.proxy.get().unwrap().clone();
        Self { process, proxy }
    }

    pub fn connect(&self) -> Stream {
        let (client, served) = Process::pipe();
        let serving = self.proxy.clone().serve_in_memory(served);
        tokio::spawn(self.process.clone().run(serving));
        client
    }
}

/// As a command that is given nothing but the brokers, so that all else comes from the sidecars.
pub async fn connect_for(purpose: Purpose) -> anyhow::Result<Services> {
    let no_warning = |warning: String| panic!("a command warns: {warning}");
    connect(options(&[]), Given::default(), purpose, &no_warning).await
}

/// What a process has told its operator.
#[derive(Default)]
pub struct Summary {
    /// Of each replay, release or discard.
    pub jobs: Vec<Progress>,
    /// Whether changes wait for a decision.
    pub has_changes: bool,
}

/// Runs the commands one after another, as one process.
pub async fn run(commands: Vec<Command>, setup: Setup) -> anyhow::Result<Summary> {
    let services = connect_for(Purpose::Replay(Sizes::default())).await?;
    let pending = || {
        let baselines = services.state.baselines().of(TOPIC);
        Vec::from_iter(baselines.pending().iter().map(|it| it.id.clone()))
    };
    let (changes, mut jobs) = (Changes::of(&services), Vec::new());
    for command in commands {
        let ids = pending();
        let approve = async |opens| changes.approve_all(&ids, OPERATOR, opens).await.1;
        let mut replay = match command {
            Command::Approve => {
                approve(Opens::AtOnce).await?;
                continue;
            }
            Command::Reject => {
                for id in &ids {
                    match changes.reject(id, OPERATOR).await {
                        Ok(_) | Err(ChangeError::Releasing(_) | ChangeError::Allowed(_)) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                continue;
            }
            Command::Release => {
                approve(Opens::AfterBacklog).await?;
                Replay::release(TOPIC, OPERATOR)
            }
            Command::Replay => Replay::default(),
            Command::ReplayKey(id) => of_key(id),
            Command::DiscardKey(id) => discarding(of_key(id)),
            Command::Discard(rule) => {
                let mut replay = Replay::default();
                replay.filter.rule = rule.map(str::to_owned);
                discarding(replay)
            }
        };
        replay.rate = NonZeroU32::new(setup.replays_slowly.into());
        let dead_letters = DeadLetters::connect(&services).await?;
        let (progress, never) = (watch::Sender::default(), CancellationToken::new());
        replay.run(&dead_letters, &progress, &never).await?;
        jobs.push(progress.borrow().clone());
    }
    let has_changes = !pending().is_empty();
    Ok(Summary { jobs, has_changes })
}

fn of_key(id: u8) -> Replay {
    let mut replay = Replay::default();
    replay.filter.key = Some(id.to_string());
    replay
}

fn discarding(mut replay: Replay) -> Replay {
    replay.discard_because = Some("not wanted".into());
    replay
}

/// The events that `dead-letters list` shows.
#[derive(Default)]
pub struct Listed {
    pub waiting: BTreeSet<usize>,
    pub discarded: BTreeSet<usize>,
}

pub async fn list() -> anyhow::Result<Listed> {
    let services = connect_for(Purpose::Read).await?;
    let (dead_letters, all) = (DeadLetters::connect(&services).await?, Filter::default());
    let mut listed = Listed::default();
    for (status, numbers) in [
        (Status::Waiting, &mut listed.waiting),
        (Status::Discarded, &mut listed.discarded),
    ] {
        let mut letters = Letters::open(&dead_letters, &all, status).await?;
        while let Some(letter) = letters.next().await? {
            numbers.insert(number_of(&letter.content));
        }
    }
    Ok(listed)
}
