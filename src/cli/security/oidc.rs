//! The settings that lead to bearer tokens: an OpenID Connect provider, or a file.

use std::path::PathBuf;

use anyhow::{Context, bail};
use reqwest::Url;
use reqwest::redirect::Policy;

use super::http_url::HttpUrl;
use super::{LOGINS, authorities, password, secret};
use crate::cli::files::reloading;
use crate::credentials::{Account, OidcClient, Token, TokenSource};
use crate::tls;

const SECRET: &str = "HEADGATE_OIDC_CLIENT_SECRET";

#[derive(Clone, Debug, clap::Args)]
pub struct Oidc {
    /// The token endpoint that gives headgate its tokens, for client credentials
    #[arg(long, env = "HEADGATE_OIDC_TOKEN_URL", value_name = "URL", value_parser = HttpUrl, help_heading = LOGINS)]
    oidc_token_url: Option<Url>,

    /// headgate's client id there
    #[arg(long, env = "HEADGATE_OIDC_CLIENT_ID", value_name = "ID", help_heading = LOGINS)]
    oidc_client_id: Option<String>,

    /// A file with that client's secret; HEADGATE_OIDC_CLIENT_SECRET can hold the secret instead
    #[arg(long, env = "HEADGATE_OIDC_CLIENT_SECRET_FILE", value_name = "FILE", help_heading = LOGINS)]
    oidc_client_secret_file: Option<PathBuf>,

    /// The scopes to ask for, with spaces between them
    #[arg(long, env = "HEADGATE_OIDC_SCOPE", value_name = "SCOPES", help_heading = LOGINS)]
    oidc_scope: Option<String>,

    /// The audience to ask for
    #[arg(long, env = "HEADGATE_OIDC_AUDIENCE", value_name = "NAME", help_heading = LOGINS)]
    oidc_audience: Option<String>,

    /// The authorities that sign the endpoint's certificate, as PEM [default: the system's]
    #[arg(long, env = "HEADGATE_OIDC_CA", value_name = "FILE", help_heading = LOGINS)]
    oidc_ca: Option<PathBuf>,
}

impl Oidc {
    pub fn is_given(&self) -> bool {
        self.oidc_token_url.is_some() || self.oidc_client_id.is_some()
    }

    /// Asks for the first token in the background.
    pub fn tokens(&self) -> anyhow::Result<TokenSource> {
        let secret = password(
            "OIDC's client secret",
            &self.oidc_client_secret_file,
            SECRET,
        )?;
        let (Some(token_url), Some(user), Some(password)) = (
            self.oidc_token_url.clone(),
            self.oidc_client_id.clone(),
            secret,
        ) else {
            bail!(
                "OIDC needs all of --oidc-token-url, --oidc-client-id, and \
                 --oidc-client-secret-file or {SECRET}"
            );
        };
        let ca = self.oidc_ca.clone();
        let http = reloading("OIDC's authorities", &[&self.oidc_ca], move || {
            let http = tls::https_client(authorities("--oidc-ca", &ca)?.as_ref(), None);
            let http = http.context("cannot use --oidc-ca")?;
            // A redirect would turn the POST into a GET, or take the secret elsewhere.
            Ok(http.redirect(Policy::none()).build()?)
        })?;
        let client = OidcClient {
            http,
            token_url,
            account: Account { user, password },
            scope: self.oidc_scope.clone(),
            audience: self.oidc_audience.clone(),
        };
        Ok(client.tokens())
    }
}

/// The token in `file` or else in `variable`, which something other than headgate renews.
pub fn given_token(
    what: &'static str,
    file: &Option<PathBuf>,
    variable: &'static str,
) -> anyhow::Result<Option<TokenSource>> {
    let path = file.clone();
    let tokens = reloading(what, &[file], move || {
        let source = path.as_ref().map(|it| it.display().to_string());
        let token = secret(path.as_deref(), variable)?.map(Token::new);
        let token = token.transpose();
        Ok(token
            .context(source.unwrap_or(variable.to_owned()))?
            .map(Ok))
    })?;
    let is_given = tokens.borrow().is_some();
    Ok(is_given.then_some(TokenSource(tokens)))
}
