//! Turns the settings of `headgate run` into a sidecar and its admin. Every file is read, and every
//! setting checked, before a port is bound.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::files::{read_text, reloading};
use super::security::{Port, is_loopback, password};
use super::settings::Settings;
use super::target::host_name;
use crate::admin::{Admin, Tokens};
use crate::budget::Budget;
use crate::credentials::Account;
use crate::kafka::ReadBound;
use crate::ops::notify::{Destinations, Notify, parse_destinations};
use crate::policy::Policies;
use crate::registry::server::is_at;
use crate::services::Options;
use crate::sidecar::{Config, RegistrySocket, Sidecar};
use crate::state::LivePolicies;

pub struct Started {
    pub sidecar: Sidecar,
    /// The bootstrap address.
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub policies: Arc<LivePolicies>,
    _admin: AbortOnDropHandle<std::io::Result<()>>,
}

pub async fn start(
    settings: &Settings,
    policies: Policies,
    tokens: watch::Receiver<Tokens>,
) -> anyhow::Result<Started> {
    check_lending(settings)?;
    let budget = Arc::new(Budget::new(settings.memory_budget));
    let policies = Arc::new(LivePolicies::new(policies, settings.target.store.is_some()));
    let config = Config {
        services: Options {
            read_bound: ReadBound::within(&budget.inflated),
            budget,
            ..settings
                .sizes
                .apply(settings.target.options_with(policies.clone())?)
        },
        host: host_name(),
        listen: settings.listen,
        advertise: settings.advertise.clone(),
        client_tls: settings.tls.acceptor(Port::Clients)?,
        max_connections: settings.max_connections as usize,
        max_in_flight: settings.max_in_flight as usize,
        reassemble: settings.reassemble,
        on_damage: settings.on_damage,
        schema_files: settings.policy_files.read_schemas()?,
        connect: settings.connect.client()?,
        notify: notify(settings)?,
    };
    let admin_tls = settings.tls.acceptor(Port::Admin)?;
    let registry_tls = settings.tls.acceptor(Port::Registry)?;
    let account = registry_account(settings)?;
    let database = settings.database.clone();
    let files = [
        &settings.database.postgres_password_file,
        &settings.database.postgres_ca,
    ];
    let postgres = reloading("PostgreSQL's login", &files, move || database.load())?;

    let (address, bootstrap) = bind("--listen", settings.listen).await?;
    let (admin, admin_listener) = bind("--admin", settings.admin).await?;
    let (registry, registry_listener) = bind("--registry-listen", settings.registry_listen).await?;
    anyhow::ensure!(
        !settings
            .target
            .registry
            .as_ref()
            .is_some_and(|url| is_at(url, registry)),
        "--registry names headgate's own --registry-listen; give the real registry, or leave it out for the built-in one"
    );
    tracing::info!(listen = %address, registry_listen = %registry, %admin, kafka = settings.target.kafka.join(","), "starting");

    let registry = RegistrySocket {
        address: registry,
        listener: registry_tls.listener(registry_listener),
        account,
    };
    let sidecar = Sidecar::start(config, bootstrap, registry, postgres);
    let serving = Admin::new(admin, tokens, sidecar.running.clone())
        .serve(admin_tls.listener(admin_listener));
    Ok(Started {
        sidecar,
        address,
        admin,
        policies,
        _admin: AbortOnDropHandle::new(tokio::spawn(serving)),
    })
}

fn notify(settings: &Settings) -> anyhow::Result<Notify> {
    let file = settings.destinations.clone();
    let load = move || match &file {
        Some(file) => parse_destinations(&read_text(file)?)
            .with_context(|| format!("--destinations {}", file.display())),
        None => Ok(Destinations::new()),
    };
    let scheme = settings.tls.admin_scheme();
    let console_url = match (&settings.console_url, settings.admin) {
        (Some(url), _) => url.to_string(),
        (None, admin) if admin.ip().is_unspecified() => {
            format!("{scheme}://{}:{}", host_name(), admin.port())
        }
        (None, admin) => format!("{scheme}://{admin}"),
    };
    Ok(Notify {
        destinations: reloading("the destinations", &[&settings.destinations], load)?,
        console_url,
        remind_after: settings.remind_after,
    })
}

fn check_lending(settings: &Settings) -> anyhow::Result<()> {
    let is_lent = settings.target.security.lends_certificate();
    anyhow::ensure!(
        !is_lent || is_loopback(settings.listen) || settings.lend_certificate,
        "unless the listener of --kafka has SASL, whoever reaches --listen {} has the rights of \
         --kafka-cert; listen on loopback, or accept that with --lend-certificate",
        settings.listen
    );
    let is_lent = settings.target.registry_security.registry_cert.is_some();
    anyhow::ensure!(
        !is_lent || is_loopback(settings.registry_listen) || settings.lend_certificate,
        "whoever reaches --registry-listen {} has the rights of --registry-cert; listen on \
         loopback, or accept that with --lend-certificate",
        settings.registry_listen
    );
    Ok(())
}

/// What the built-in registry asks its clients for.
fn registry_account(settings: &Settings) -> anyhow::Result<Option<Account>> {
    let target = &settings.target;
    anyhow::ensure!(
        target.registry.is_some() || !target.registry_security.is_login_given(),
        "--registry-cert, --registry-user, --registry-token-file and --registry-oidc are for an \
         outside registry, and need --registry; to have the built-in one ask for a password, set \
         --registry-listen-password-file"
    );
    let password = password(
        "the built-in registry's password",
        &settings.registry_listen_password_file,
        "HEADGATE_REGISTRY_LISTEN_PASSWORD",
    )?;
    anyhow::ensure!(
        password.is_none() || target.registry.is_none(),
        "only the built-in registry can ask for a password; --registry checks its clients itself"
    );
    let user = settings.registry_listen_user.clone();
    Ok(password.map(|password| Account { user, password }))
}

/// The address that is returned has the port that the system chose, if `address` left that open.
async fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<(SocketAddr, TcpListener)> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address} ({flag})"))?;
    Ok((listener.local_addr()?, listener))
}
