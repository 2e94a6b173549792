//! Reads the admin's tokens, and holds an admin beyond loopback to having one.

use std::path::Path;

use anyhow::{anyhow, ensure};
use tokio::sync::watch;

use super::files::reloading;
use super::security::{is_loopback, secret};
use super::settings::Settings;
use crate::admin::{Token, Tokens};

pub fn load(settings: &Settings) -> anyhow::Result<watch::Receiver<Tokens>> {
    let files = [&settings.admin_token_file, &settings.admin_read_token_file];
    let settings = settings.clone();
    reloading("the admin's tokens", &files, move || read_both(&settings))
}

fn read_both(settings: &Settings) -> anyhow::Result<Tokens> {
    let tokens = Tokens {
        operator: read(settings.admin_token_file.as_deref(), "HEADGATE_ADMIN_TOKEN")?,
        read_only: read(
            settings.admin_read_token_file.as_deref(),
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
