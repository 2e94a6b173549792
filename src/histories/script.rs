//! What a seed stands for: a pipeline, and the steps that it goes through. Any step can be left
//! out, which is how a failed history is made shorter.

use std::time::Duration;

use fastrand::Rng;

/// More than clocks are taken to differ by.
pub const IDLE_TIME: Duration = Duration::from_mins(10);
const IDS: u8 = 3;
const EMAILS: u8 = 3;
/// About as many moments as a release has. A request is two: before the broker acts, and after.
const COMMAND_MOMENTS: u32 = 200;
const ERASE_MOMENTS: u32 = 80;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Index {
    PrimaryKey,
    /// A primary key, and a unique index on `email`.
    Unique,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    Postgres,
    MySql,
    MySqlWithGtids,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub server: Server,
    pub index: Index,
    /// Tables that are routed to the one topic.
    pub shards: usize,
    /// JsonConverter's `schemas.enable`.
    pub has_schemas: bool,
    pub partitions: usize,
    pub is_compacted: bool,
    /// The topic's `delete.retention.ms`.
    pub tombstone_hours: u64,
    /// Whether the connector is exactly-once.
    pub is_transactional: bool,
    pub is_strict: bool,
    pub is_frozen: bool,
    pub dead_letter_partitions: usize,
    /// With a `--rate` of 1, a replay has a transaction for each letter.
    pub replays_slowly: bool,
    /// Whether the operator ends with `approve --replay`, or with `approve` and then `replay`.
    pub ends_with_release: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ddl {
    DropColumn,
    AddColumn,
    WidenKey,
    KeyToText,
    ToggleKeyDefault,
    AddColumnToKey,
}

/// Something that happens at the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Write {
        shard: usize,
        id: u8,
        email: u8,
    },
    Delete {
        shard: usize,
        id: u8,
    },
    NewId {
        shard: usize,
        id: u8,
        to: u8,
    },
    Truncate {
        shard: usize,
    },
    /// Of one shard, or else of all.
    Alter {
        shard: Option<usize>,
        ddl: Ddl,
    },
    RollBack,
    FailOver {
        clock_behind_ms: i64,
    },
    Garbage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    /// Of every pending change, as are the next two.
    Approve,
    Reject,
    Release,
    Replay,
    /// Of the letters with this id for a key.
    ReplayKey(u8),
    DiscardKey(u8),
    /// Of the letters that break a rule, or else of all.
    Discard(Option<&'static str>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Kill,
    StallSeconds(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Its events wait in the connector until a step of another kind.
    Source(Change),
    Send,
    /// Starts a command, and goes on at once. Unless it is a rival, those before it end first.
    Start {
        command: Command,
        is_rival: bool,
    },
    /// Lets the latest command have this many moments, and then holds it up for a while.
    Let {
        moments: u32,
        then_ms: u64,
    },
    AwaitCommands,
    /// The same, while the connector keeps its transaction open.
    OutwaitCommands,
    /// Starts an erase, which nobody waits for. It meets its mishap after so many moments.
    Erase {
        force: bool,
        mishap: Option<(u32, Mishap)>,
    },
    ToCommand {
        after_moments: u32,
        mishap: Mishap,
    },
    ToSidecar {
        after_moments: u32,
        mishap: Mishap,
    },
    /// The connector restarts on the other of two sidecars.
    MoveConnector,
    /// The connector restarts, and sends again what it has not committed.
    AbortTransaction,
    AddPartition,
    /// The topic is deleted and made again, and the connector writes a snapshot.
    Recreate,
    /// Sets `delete.retention.ms`.
    KeepTombstones {
        hours: u64,
    },
    /// [`IDLE_TIME`] passes.
    Idle,
    /// Compaction or retention runs before and after this time.
    Clean {
        hours: u64,
    },
}

#[derive(Clone)]
pub struct Script {
    pub seed: u64,
    pub setup: Setup,
    pub steps: Vec<Step>,
}

/// Each history has a few of these, so that each comes up both alone and with every other.
#[derive(Clone, Copy, PartialEq)]
enum Theme {
    Truncates,
    MoreDdl,
    RollBacks,
    KeyChanges,
    Failovers,
    Garbage,
    Cleaning,
    Recreation,
    MorePartitions,
    TwoSidecars,
    SidecarMishaps,
    CommandMishaps,
    Rivals,
    Discards,
    SingleKeys,
    Idling,
}

struct Writer {
    random: Rng,
    setup: Setup,
    themes: Vec<Theme>,
    last_written: (usize, u8),
    steps: Vec<Step>,
}

impl Script {
    pub fn of(seed: u64) -> Self {
        use Theme::*;
        let mut random = Rng::with_seed(seed);
        let mut pick = |count: usize| random.usize(..count);
        let index = [
            Index::PrimaryKey,
            Index::PrimaryKey,
            Index::Unique,
            Index::None,
        ][pick(4)];
        let mut setup = Setup {
            server: [Server::Postgres, Server::MySql, Server::MySqlWithGtids][pick(3)],
            index,
            shards: [1, 1, 1, 2][pick(4)],
            has_schemas: pick(3) > 0,
            // A consumer has no order across partitions, which only a plain key can do without.
            partitions: match index {
                Index::PrimaryKey => [1, 2, 2, 3][pick(4)],
                Index::Unique | Index::None => 1,
            },
            is_compacted: index != Index::None && pick(3) == 0,
            tombstone_hours: [1, 24][pick(2)],
            is_transactional: pick(6) == 0,
            is_strict: pick(3) == 0,
            is_frozen: pick(10) == 0,
            dead_letter_partitions: [1, 1, 2][pick(3)],
            replays_slowly: pick(6) == 0,
            ends_with_release: pick(2) == 0,
        };
        let groups: [&[Theme]; 18] = [
            &[Truncates],
            &[Truncates, Failovers],
            &[MoreDdl],
            &[RollBacks],
            &[KeyChanges],
            &[KeyChanges],
            &[Garbage],
            &[Cleaning],
            &[Recreation],
            &[MorePartitions],
            &[TwoSidecars],
            &[SidecarMishaps],
            &[CommandMishaps],
            &[Rivals],
            &[Discards],
            &[SingleKeys],
            &[Idling, Truncates],
            &[Truncates, KeyChanges, MorePartitions],
        ];
        let chosen = (0..[0, 1, 1, 2, 2, 3, 5][pick(7)]).flat_map(|_| groups[pick(groups.len())]);
        let mut themes: Vec<_> = chosen.copied().collect();
        setup.is_compacted |= index != Index::None && themes.contains(&Cleaning) && pick(2) == 0;
        if index == Index::PrimaryKey && themes.contains(&Failovers) {
            setup.partitions = setup.partitions.max(2);
        }
        themes.retain(|theme| match theme {
            // A compacted topic takes no record without a key.
            Truncates => !setup.is_compacted,
            KeyChanges | SingleKeys => index != Index::None,
            MorePartitions => index == Index::PrimaryKey,
            _ => true,
        });
        let mut writer = Writer {
            random,
            setup,
            themes,
            last_written: (0, 0),
            steps: Vec::new(),
        };
        writer.history();
        writer.add_erases();
        let steps = writer.steps;
        Self { seed, setup, steps }
    }
}

impl Writer {
    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn sometimes(&mut self, theme: Theme) -> bool {
        self.themes.contains(&theme) && self.random.bool()
    }

    fn history(&mut self) {
        for _ in 0..self.random.u8(1..4) {
            let write = self.write();
            self.steps.push(Step::Source(write));
        }
        self.steps.push(Step::Send);
        self.traffic(0..2);
        if self.sometimes(Theme::Failovers) && self.themes.contains(&Theme::Truncates) {
            self.incident(Theme::Truncates);
            self.incident(Theme::Failovers);
        }
        for _ in 0..self.choose(&[1, 1, 1, 1, 2]) {
            let ddl = match self.setup.is_frozen {
                true => Ddl::AddColumn,
                false => Ddl::DropColumn,
            };
            self.alter(ddl);
            self.traffic(1..6);
            if self.sometimes(Theme::Discards) {
                let command = self.choose(&[
                    Command::Discard(None),
                    Command::Discard(Some("field-removed")),
                    Command::Reject,
                ]);
                self.command(command);
            }
            if self.sometimes(Theme::Garbage) {
                self.command(Command::Discard(Some("malformed")));
            }
            if self.one_in(8) || self.setup.is_frozen {
                self.command(Command::Replay);
            }
            if self.setup.ends_with_release {
                self.command(Command::Release);
            } else {
                self.command(Command::Approve);
                self.traffic(1..5);
                if self.sometimes(Theme::SingleKeys) {
                    let id = self.random.u8(..IDS);
                    let command = self.choose(&[Command::ReplayKey(id), Command::DiscardKey(id)]);
                    self.command(command);
                }
                self.command(Command::Replay);
            }
        }
    }

    /// An erase excuses nothing, so any history can have some at any point.
    fn add_erases(&mut self) {
        for _ in 0..self.choose(&[0, 0, 1, 3, 6]) {
            let stall = Mishap::StallSeconds(self.choose(&[1, 1, 8, 70]));
            let mishap = (
                self.random.u32(..ERASE_MOMENTS),
                self.choose(&[Mishap::Kill, stall]),
            );
            let step = Step::Erase {
                force: self.random.bool(),
                mishap: self.random.bool().then_some(mishap),
            };
            let at = self.random.usize(self.steps.len() / 4..=self.steps.len());
            self.steps.insert(at, step);
        }
    }

    fn command(&mut self, command: Command) {
        let is_rival = self.sometimes(Theme::Rivals);
        self.steps.push(Step::Start { command, is_rival });
        if matches!(command, Command::Approve | Command::Reject) {
            return self.steps.push(Step::AwaitCommands);
        }
        if self.sometimes(Theme::CommandMishaps) || self.sometimes(Theme::CommandMishaps) {
            let stall = Mishap::StallSeconds(self.choose(&[2, 8, 8, 70]));
            let step = Step::ToCommand {
                after_moments: self.random.u32(..COMMAND_MOMENTS),
                mishap: self.choose(&[Mishap::Kill, Mishap::Kill, stall]),
            };
            self.steps.push(step);
        }
        let pauses = self.random.u32(..4);
        for _ in 0..pauses {
            let step = Step::Let {
                moments: self.random.u32(..3 * COMMAND_MOMENTS / 2 / pauses),
                then_ms: self.choose(&[0, 0, 3, 30]),
            };
            self.steps.push(step);
            self.traffic(1..3);
            if self.sometimes(Theme::Rivals) {
                let (command, is_rival) = (self.choose(&[command, Command::Replay]), true);
                self.steps.push(Step::Start { command, is_rival });
            }
        }
    }

    fn traffic(&mut self, count: std::ops::Range<u8>) {
        for _ in 0..self.random.u8(count) {
            if !self.themes.is_empty() && self.random.usize(..8) < 2 + self.themes.len() / 2 {
                let theme = self.choose(&self.themes.clone());
                self.incident(theme);
            }
            let (shard, id) = (self.shard(), self.random.u8(..IDS));
            let change = match self.random.u8(..10) {
                0 | 1 => Change::Delete { shard, id },
                2 => {
                    let to = self.random.u8(..=IDS);
                    Change::NewId { shard, id, to }
                }
                _ => self.write(),
            };
            self.steps.push(Step::Source(change));
            if self.setup.is_transactional && self.one_in(8) {
                self.steps.push(Step::AbortTransaction);
            } else if self.one_in(3) {
                self.steps.push(Step::Send);
            }
        }
    }

    fn shard(&mut self) -> usize {
        self.random.usize(..self.setup.shards)
    }

    fn write(&mut self) -> Change {
        let (shard, id) = (self.shard(), self.random.u8(..IDS));
        self.last_written = (shard, id);
        let email = self.random.u8(..EMAILS);
        Change::Write { shard, id, email }
    }

    fn alter(&mut self, ddl: Ddl) {
        let shard = (self.setup.shards > 1 && self.one_in(3)).then(|| self.shard());
        self.steps.push(Step::Source(Change::Alter { shard, ddl }));
    }

    fn incident(&mut self, theme: Theme) {
        let step = match theme {
            Theme::Truncates => Step::Source(Change::Truncate {
                shard: self.shard(),
            }),
            Theme::MoreDdl => {
                let ddl = self.choose(&[Ddl::DropColumn, Ddl::AddColumn]);
                return self.alter(ddl);
            }
            Theme::RollBacks => Step::Source(Change::RollBack),
            Theme::KeyChanges => {
                let ddl = self.choose(&[
                    Ddl::WidenKey,
                    Ddl::WidenKey,
                    Ddl::ToggleKeyDefault,
                    Ddl::ToggleKeyDefault,
                    Ddl::KeyToText,
                    Ddl::AddColumnToKey,
                ]);
                return self.alter(ddl);
            }
            Theme::Failovers => Step::Source(Change::FailOver {
                // PostgreSQL's events name no server, so only the clock can show its failover.
                clock_behind_ms: match self.setup.server {
                    Server::Postgres => 0,
                    Server::MySql | Server::MySqlWithGtids => self.choose(&[0, 0, 2000]),
                },
            }),
            Theme::Garbage => Step::Source(Change::Garbage),
            Theme::Cleaning => {
                // The cleaner leaves the last batch alone, so a tombstone needs another behind it.
                for is_second in [false, true] {
                    if is_second {
                        let write = self.write();
                        self.steps.push(Step::Source(write));
                    }
                    let (shard, id) = self.last_written;
                    self.steps
                        .extend([Step::Source(Change::Delete { shard, id }), Step::Send]);
                }
                let hours = self.choose(&[0, 2, 20, 30, 30]);
                let mut steps = vec![Step::Clean { hours }];
                // Only once, since a setting that is lowered and raised again leaves no trace.
                let is_change = |step: &Step| matches!(step, Step::KeepTombstones { .. });
                if !self.steps.iter().any(is_change) && !self.one_in(3) {
                    let hours = self.choose(&[1, 100, 100]);
                    steps.insert(usize::from(hours > 1), Step::KeepTombstones { hours });
                }
                return self.steps.extend(steps);
            }
            Theme::Recreation => Step::Recreate,
            Theme::MorePartitions => Step::AddPartition,
            Theme::TwoSidecars => Step::MoveConnector,
            Theme::SidecarMishaps => {
                let stall = Mishap::StallSeconds(self.choose(&[1, 4, 8]));
                Step::ToSidecar {
                    after_moments: self.random.u32(..16),
                    mishap: self.choose(&[Mishap::Kill, Mishap::Kill, stall]),
                }
            }
            Theme::Idling => Step::Idle,
            Theme::CommandMishaps | Theme::Rivals | Theme::Discards | Theme::SingleKeys => return,
        };
        self.steps.push(step);
    }
}
