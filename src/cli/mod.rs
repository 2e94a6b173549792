//! Arguments, wiring, signals and exit codes. The only place that prints.

// First, so that every command prints with its macros.
#[macro_use]
mod output;

mod baselines;
mod changes;
mod check;
pub mod config_file;
mod connectors;
mod database;
mod dead_letters;
mod defaulted;
mod demo;
mod doctor;
mod files;
mod health;
mod outcome;
mod policy_files;
mod replay;
mod replay_progress;
mod run;
mod scope;
pub mod security;
mod settings;
mod sizes;
mod start;
mod state;
mod stop;
mod sweep;
mod tail;
mod target;
mod text_file;
mod tokens;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::settings::Settings;

/// The exit code for "cannot run", which clap also uses for bad arguments.
const CANNOT_RUN: u8 = 2;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    /// A TOML file of settings, with the flags' names as keys
    #[arg(long, env = "HEADGATE_CONFIG", global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run the sidecar
    Run(Box<Settings>),
    /// Read and decide on the schema changes that hold a table
    #[command(subcommand)]
    Changes(Box<changes::Action>),
    /// List, seed, forget and export the schemas that topics are held to
    #[command(subcommand)]
    Baselines(Box<baselines::Action>),
    /// Back up and restore the state topic, or go on after a topic was lost
    #[command(subcommand)]
    State(Box<state::Action>),
    /// Read, export, discard, trim and erase the records that were refused
    #[command(subcommand)]
    DeadLetters(Box<dead_letters::Action>),
    /// Judge dead letters again, and put those that pass back in their topics
    Replay(Box<replay::Arguments>),
    /// Compare topics with their tables, and repair them; exits 1 unless they are proved equal
    Verify(Box<verify::Arguments>),
    /// Print a topic's records, whole and decoded
    Tail(Box<tail::Arguments>),
    /// Delete stored bodies that no record points to any more
    Sweep(Box<sweep::Arguments>),
    /// Check schemas, events, policies or a migrated test database, in CI
    #[command(subcommand)]
    Check(Box<check::Check>),
    /// Check Kafka, the connectors and PostgreSQL; exits 1 on a serious finding
    Doctor(Box<doctor::Arguments>),
    /// Ask a running sidecar whether it is ready; exits 0 or 1
    Health(Box<health::Arguments>),
    /// See what headgate does, on an embedded broker
    Demo(demo::Arguments),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    execute().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(CANNOT_RUN)
    })
}

fn execute() -> anyhow::Result<ExitCode> {
    let action = parse()?.action;
    match action {
        Action::Verify(_) => crate::budget::tune_allocator_for_speed(),
        _ => crate::budget::tune_allocator(),
    }
    crate::tls::start_openssl();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        match action {
            Action::Run(settings) => run::run(*settings).await.map(|()| ExitCode::SUCCESS),
            Action::Changes(action) => changes::run(*action).await,
            Action::Baselines(action) => baselines::run(*action).await,
            Action::State(action) => state::run(*action).await,
            Action::DeadLetters(action) => dead_letters::run(*action).await,
            Action::Replay(arguments) => replay::run(*arguments).await,
            Action::Verify(arguments) => verify::run(*arguments).await,
            Action::Sweep(arguments) => sweep::run(*arguments).await.map(|()| ExitCode::SUCCESS),
            Action::Check(what) => check::run(*what).await,
            Action::Tail(arguments) => tail::run(*arguments).await.map(|()| ExitCode::SUCCESS),
            Action::Doctor(arguments) => doctor::run(*arguments).await,
            Action::Health(arguments) => health::run(*arguments).await,
            Action::Demo(arguments) => demo::run(arguments).await,
        }
    });
    // A question to a broker that is down would otherwise hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Parses twice, since the file that the first pass finds changes what the second requires.
fn parse() -> anyhow::Result<Cli> {
    let mut command = Cli::command();
    let first_pass = command.clone().ignore_errors(true).try_get_matches().ok();
    if let Some(path) = first_pass
        .as_ref()
        .and_then(|matches| matches.get_one::<PathBuf>("config"))
    {
        command = config_file::apply(command, path)?;
    }
    Ok(Cli::from_arg_matches(&command.get_matches())?)
}
