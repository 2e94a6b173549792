//! Reads the admin's tokens, from files or the environment. No flag takes one, since anyone on the
//! host can read a command line.

use std::path::Path;

use anyhow::{anyhow, bail, ensure};

use super::policy_files::read_text;
use super::settings::Settings;
use crate::admin::{Token, Tokens};

pub fn load(settings: &Settings) -> anyhow::Result<Tokens> {
    let tokens = Tokens {
        operator: read(settings.admin_token_file.as_deref(), "HEADGATE_ADMIN_TOKEN")?,
        read_only: read(
            settings.admin_read_token_file.as_deref(),
            "HEADGATE_ADMIN_READ_TOKEN",
        )?,
    };
    ensure!(
        !tokens.is_empty() || settings.admin.ip().to_canonical().is_loopback(),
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
    let (text, source) = match (file, std::env::var_os(variable)) {
        (Some(file), Some(_)) => bail!(
            "{variable} and {} both give a token; keep one",
            file.display()
        ),
        (Some(file), None) => (read_text(file)?, file.display().to_string()),
        (None, Some(text)) => (text.to_string_lossy().into_owned(), variable.to_owned()),
        (None, None) => return Ok(None),
    };
    let token = Token::new(&text).map_err(|why| anyhow!("{source}: {why}"))?;
    Ok(Some(token))
}
