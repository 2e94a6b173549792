//! Reads the admin's tokens, and holds an admin beyond loopback to having one.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use tokio::sync::watch;

use super::files::reloading;
use super::security::{is_loopback, secret};
use super::settings::Settings;
use crate::admin::{Token, Tokens};

#[derive(Clone, Debug, clap::Args)]
pub struct AdminAccess {
    /// A file with the admin's bearer token; HEADGATE_ADMIN_TOKEN can hold the token instead
    #[arg(long, env = "HEADGATE_ADMIN_TOKEN_FILE", value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,

    /// The same for a token that changes nothing and sees no row data, or HEADGATE_ADMIN_READ_TOKEN
    #[arg(long, env = "HEADGATE_ADMIN_READ_TOKEN_FILE", value_name = "FILE")]
    pub admin_read_token_file: Option<PathBuf>,
}

pub fn load(settings: &Settings) -> anyhow::Result<watch::Receiver<Tokens>> {
    let access = &settings.admin_access;
    let files = [&access.admin_token_file, &access.admin_read_token_file];
    let settings = settings.clone();
    reloading("the admin's tokens", &files, move || read_both(&settings))
}

fn read_both(settings: &Settings) -> anyhow::Result<Tokens> {
    let access = &settings.admin_access;
    let tokens = Tokens {
        operator: read(access.admin_token_file.as_deref(), "HEADGATE_ADMIN_TOKEN")?,
        read_only: read(
            access.admin_read_token_file.as_deref(),
            "HEADGATE_ADMIN_READ_TOKEN",
        )?,
    };
    ensure!(
        !tokens.is_empty() || is_loopback(settings.admin),
        "--admin {} is not on loopback, so it needs a token; set --admin-token-file or \
         HEADGATE_ADMIN_TOKEN",
        settings.admin
    );
    ensure!(
        tokens.is_empty() || tokens.operator != tokens.read_only,
        "the admin's token and its read-only token must differ"
    );
    Ok(tokens)
}

fn read(file: Option<&Path>, variable: &str) -> anyhow::Result<Option<Token>> {
    let source = file.map_or(variable.to_owned(), |file| file.display().to_string());
    let token = secret(file, variable)?.map(|text| Token::new(&text));
    token.transpose().map_err(|why| anyhow!("{source}: {why}"))
}
