//! `headgate health`: a probe for containers that have no other program.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use super::security::PortSecurity;
use super::settings::{DEFAULT_ADMIN, local_address};
use crate::text::printable;
use crate::tls;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// The sidecar's admin address
    #[arg(long, env = "HEADGATE_ADMIN", value_name = "HOST:PORT", default_value = DEFAULT_ADMIN, value_parser = local_address)]
    admin: SocketAddr,

    /// Ask only whether it runs, not whether it is ready
    #[arg(long)]
    live: bool,

    #[command(flatten)]
    tls: PortSecurity,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let mut address = arguments.admin;
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    let scheme = arguments.tls.admin_scheme();
    let path = if arguments.live { "healthz" } else { "readyz" };
    // As Kubernetes's own probes do: nothing secret is sent, and the certificate names a service.
    let http = tls::http_client().tls_danger_accept_invalid_certs(true);
    let http = http.no_proxy().timeout(TIMEOUT).build()?;
    let answer = async {
        let response = http.get(format!("{scheme}://{address}/{path}")).send();
        let response = response.await?;
        anyhow::Ok((response.status().is_success(), response.text().await?))
    };
    let (is_well, said) = (answer.await).unwrap_or_else(|error| (false, format!("{error:#}")));
    println!("{}", printable(said.trim(), 1000));
    Ok(ExitCode::from(u8::from(!is_well)))
}
