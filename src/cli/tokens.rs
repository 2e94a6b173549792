//! Reads the admin's tokens and trusted proxies, and holds an admin beyond loopback to having one.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use axum::http::{HeaderName, header};
use ipnet::IpNet;
use tokio::sync::watch;

use super::files::reloading;
use super::security::{is_loopback, secret_text};
use crate::admin::{Token, Tokens};

#[derive(Clone, Debug, clap::Args)]
pub struct AdminAccess {
    /// A file with the admin's bearer token, or with a NAME and a TOKEN on each line; HEADGATE_ADMIN_TOKEN can hold that instead
    #[arg(long, env = "HEADGATE_ADMIN_TOKEN_FILE", value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,

    /// The same for tokens that change nothing and see no row data, or HEADGATE_ADMIN_READ_TOKEN
    #[arg(long, env = "HEADGATE_ADMIN_READ_TOKEN_FILE", value_name = "FILE")]
    pub admin_read_token_file: Option<PathBuf>,

    /// The address or network of a proxy that signs the admin's users in
    #[arg(long, env = "HEADGATE_ADMIN_PROXY", value_name = "ADDRESS", value_delimiter = ',', value_parser = network)]
    admin_proxy: Vec<IpNet>,

    /// The header in which that proxy names the user, such as X-Forwarded-User
    #[arg(long, env = "HEADGATE_ADMIN_USER_HEADER", value_name = "NAME", value_parser = user_header)]
    admin_user_header: Option<HeaderName>,

    /// What that proxy's users may do, unless they also have a token
    #[arg(
        long,
        env = "HEADGATE_ADMIN_PROXY_ROLE",
        value_name = "ROLE",
        default_value = "operator",
        ignore_case = true
    )]
    admin_proxy_role: ProxyRole,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum ProxyRole {
    Operator,
    ReadOnly,
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let address = text.parse().map(|it: IpAddr| it.to_canonical().into());
    match address.or_else(|_| text.parse::<IpNet>()) {
        Ok(network) if network.prefix_len() == 0 => Err("that would let anyone name any user"),
        Ok(network) => Ok(network),
        Err(_) => Err("expected an IP address, or a network such as 10.0.4.0/24"),
    }
}

fn user_header(text: &str) -> Result<HeaderName, &'static str> {
    let name: HeaderName = (text.trim().parse()).map_err(|_| "that is no header's name")?;
    match [header::FROM, header::AUTHORIZATION, header::COOKIE].contains(&name) {
        true => Err("that header comes from the client; name one that only the proxy sets"),
        false => Ok(name),
    }
}

/// `admin` is the address that the admin listens on.
pub fn load(access: &AdminAccess, admin: SocketAddr) -> anyhow::Result<watch::Receiver<Tokens>> {
    let files = [&access.admin_token_file, &access.admin_read_token_file];
    let access = access.clone();
    reloading("the admin's tokens", &files, move || {
        read_both(&access, admin)
    })
}

fn read_both(access: &AdminAccess, admin: SocketAddr) -> anyhow::Result<Tokens> {
    ensure!(
        access.admin_proxy.is_empty() == access.admin_user_header.is_none(),
        "--admin-proxy and --admin-user-header need each other"
    );
    let tokens = Tokens {
        operators: read(access.admin_token_file.as_deref(), "HEADGATE_ADMIN_TOKEN")?,
        readers: read(
            access.admin_read_token_file.as_deref(),
            "HEADGATE_ADMIN_READ_TOKEN",
        )?,
        proxies: access.admin_proxy.clone(),
        user_header: access.admin_user_header.clone(),
        proxied_users_only_read: access.admin_proxy_role == ProxyRole::ReadOnly,
    };
    ensure!(
        !tokens.is_empty() || is_loopback(admin),
        "--admin {admin} is not on loopback, so it needs a token; set --admin-token-file or \
         HEADGATE_ADMIN_TOKEN"
    );
    let is_an_operators = |it| tokens.operators.iter().any(|other| other.is_same(it));
    ensure!(
        !tokens.readers.iter().any(is_an_operators),
        "the admin's token and its read-only token must differ"
    );
    Ok(tokens)
}

fn read(file: Option<&Path>, variable: &str) -> anyhow::Result<Vec<Token>> {
    match secret_text(file, variable)? {
        Some((text, source)) => Token::list(&text).map_err(|why| anyhow!("{source}: {why}")),
        None => Ok(Vec::new()),
    }
}
