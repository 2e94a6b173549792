//! The settings that say how an outside registry is reached, and as whom.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use axum::http::{HeaderMap, HeaderName, header};
use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;
use reqwest::Url;
use tokio::sync::watch;

use super::oidc::{Oidc, given_token};
use super::{LOGINS, Pairs, authorities, identity, password};
use crate::cli::files::reloading;
use crate::credentials::{Account, Authorization, HttpLogin};
use crate::tls;

const PASSWORD: &str = "HEADGATE_REGISTRY_PASSWORD";
const TOKEN: &str = "HEADGATE_REGISTRY_TOKEN";

#[derive(Clone, Debug, clap::Args)]
pub struct RegistrySecurity {
    /// The authorities that sign the certificate of --registry, as PEM [default: the system's]
    #[arg(long, env = "HEADGATE_REGISTRY_CA", value_name = "FILE", help_heading = LOGINS)]
    registry_ca: Option<PathBuf>,

    /// A client certificate for --registry, with its chain, as PEM
    #[arg(long, env = "HEADGATE_REGISTRY_CERT", value_name = "FILE", help_heading = LOGINS)]
    pub registry_cert: Option<PathBuf>,

    /// That certificate's key, as PEM [default: in the certificate's file]
    #[arg(long, env = "HEADGATE_REGISTRY_KEY", value_name = "FILE", help_heading = LOGINS)]
    registry_key: Option<PathBuf>,

    /// The user of headgate's own calls to --registry
    #[arg(long, env = "HEADGATE_REGISTRY_USER", value_name = "NAME", value_parser = basic_user, help_heading = LOGINS)]
    registry_user: Option<String>,

    /// A file with that user's password; HEADGATE_REGISTRY_PASSWORD can hold the password instead
    #[arg(long, env = "HEADGATE_REGISTRY_PASSWORD_FILE", value_name = "FILE", help_heading = LOGINS)]
    registry_password_file: Option<PathBuf>,

    /// A file with a bearer token for those calls; HEADGATE_REGISTRY_TOKEN can hold it instead
    #[arg(long, env = "HEADGATE_REGISTRY_TOKEN_FILE", value_name = "FILE", help_heading = LOGINS)]
    registry_token_file: Option<PathBuf>,

    /// Get the bearer token for those calls from --oidc-token-url
    #[arg(long, env = "HEADGATE_REGISTRY_OIDC", value_name = "BOOL", action = Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = LOGINS)]
    pub registry_oidc: bool,

    /// More headers for those calls, such as target-sr-cluster=lsrc-1
    #[arg(long, env = "HEADGATE_REGISTRY_HEADERS", value_name = "NAME=VALUE,...", value_parser = headers, help_heading = LOGINS)]
    registry_headers: Option<HeaderMap>,
}

impl RegistrySecurity {
    pub fn is_login_given(&self) -> bool {
        self.registry_cert.is_some()
            || self.registry_user.is_some()
            || self.registry_token_file.is_some()
            || self.registry_oidc
    }

    /// With no `url`, a command takes the sidecars'.
    pub fn load(&self, url: Option<&Url>, oidc: &Oidc) -> anyhow::Result<HttpLogin> {
        ensure!(
            self.registry_cert.is_none() || url.is_none_or(|it| it.scheme() == "https"),
            "--registry-cert needs a --registry that starts with https://"
        );
        let file = &self.registry_password_file;
        let basic = match self.registry_user.clone() {
            Some(user) => password("the registry's password", file, PASSWORD)?
                .map(|password| Account { user, password }),
            // The variable alone may only be there to be put into the URL.
            None => None,
        };
        ensure!(
            basic.is_some() || (self.registry_user.is_none() && file.is_none()),
            "--registry-user goes with --registry-password-file or {PASSWORD}"
        );
        let token = given_token("the registry's token", &self.registry_token_file, TOKEN)?;
        let in_url = url.is_some_and(|it| !it.username().is_empty() || it.password().is_some());
        let ways = [in_url, basic.is_some(), token.is_some(), self.registry_oidc];
        ensure!(
            ways.into_iter().filter(|is_given| *is_given).count() <= 1,
            "the registry takes one login; keep one of the user in its URL, --registry-user, \
             its token and --registry-oidc"
        );
        let issued = self.registry_oidc.then(|| oidc.tokens()).transpose()?;
        let bearer = token.or(issued).map(Authorization::Bearer);
        Ok(HttpLogin {
            client: self.client()?,
            authorization: basic.map(Authorization::Basic).or(bearer),
            headers: self.registry_headers.clone().unwrap_or_default(),
        })
    }

    fn client(&self) -> anyhow::Result<Option<watch::Receiver<reqwest::Client>>> {
        let files = [&self.registry_ca, &self.registry_cert, &self.registry_key];
        if files.iter().all(|file| file.is_none()) {
            return Ok(None);
        }
        let [ca, cert, key] = files.map(Clone::clone);
        let client = reloading("the certificates for --registry", &files, move || {
            let ca = authorities("--registry-ca", &ca)?;
            let own = identity("--registry", &cert, &key)?;
            let http = tls::https_client(ca.as_ref(), own.as_ref());
            Ok(http.context("cannot set up TLS to the registry")?.build()?)
        });
        client.map(Some)
    }
}

pub fn basic_user(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    match text.is_empty() || text.contains(':') || text.contains(char::is_control) {
        true => Err("expected a user's name, with no colon and no password"),
        false => Ok(text.to_owned()),
    }
}

fn headers(text: &str) -> Result<HeaderMap, &'static str> {
    let mut headers = HeaderMap::new();
    for (name, value) in Pairs::parse(text)?.0 {
        let name: HeaderName = name.parse().or(Err("that is no name of a header"))?;
        if name == header::AUTHORIZATION {
            return Err("no flag takes a secret; use --registry-token-file or --registry-user");
        }
        headers.append(name, value.parse().or(Err("that is no value of a header"))?);
    }
    Ok(headers)
}
