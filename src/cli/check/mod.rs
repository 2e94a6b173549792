//! `headgate check`: the sidecar's verdicts on files and on a test database, for a team's CI.
//!
//! Exits 0 when all is clean and 1 when something is not. An error, which means that the check
//! could not be made, is left to the caller.

mod database;
mod events;
mod lines;
mod registry_dump;
mod schemas;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;

use super::policy_files;
use crate::policy::Policies;
use crate::text::counted;

/// The default names; a dump of these topics holds nothing to judge.
const OWN_TOPICS: &[&str] = &["headgate.dead-letters", "headgate.state"];

#[derive(clap::Subcommand)]
pub enum Check {
    /// Say whether a change to a schema is additive, before the migration runs
    Schemas(schemas::Arguments),
    /// Say which tables of a migrated test database would be held in production
    Database(Box<database::Arguments>),
    /// Judge a dump of records, in order and from no baseline
    Events(events::Arguments),
    /// Report every mistake in a folder of policy files
    Policies {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// A folder of the schemas that policies name
        #[arg(long, env = "HEADGATE_SCHEMAS", value_name = "DIR")]
        schemas: Option<PathBuf>,
    },
}

pub async fn run(check: Check) -> anyhow::Result<ExitCode> {
    let out = &mut super::output::stdout();
    let is_clean = match check {
        Check::Schemas(args) => schemas::check(&args, out)?,
        Check::Database(args) => database::check(&args, out).await?,
        Check::Events(args) => events::check(&args, out).await?,
        Check::Policies { folder, schemas } => policies(&folder, schemas.as_deref(), out)?,
    };
    Ok(if is_clean {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn policies(folder: &Path, schemas: Option<&Path>, out: &mut impl Write) -> anyhow::Result<bool> {
    let files = policy_files::read_folder(folder)?;
    ensure!(
        !files.is_empty(),
        "{} holds no policy files (*.toml)",
        folder.display()
    );
    let parsed =
        Policies::parse_with_schemas(&files, &policy_files::read_schemas(schemas)?, OWN_TOPICS);
    match &parsed {
        Ok(_) => writeln!(out, "{}, no mistakes", counted(files.len(), "policy file"))?,
        Err(mistakes) => writeln!(out, "{mistakes}")?,
    }
    Ok(parsed.is_ok())
}
