//! Whether an address in a connector's settings is headgate's, a broker's or another registry's.
//!
//! Addresses are compared and never dialled: they are meant for the worker's network, where
//! `127.0.0.1` is another host. For the same reason headgate is known by its port.

use std::fmt;

use reqwest::Url;

use super::kafka::Broker;

/// Where Confluent's registry and Karapace listen by default.
const USUAL_REGISTRY_PORT: u16 = 8081;
const USUAL_BROKER_PORT: u16 = 9092;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    host: String,
    pub(super) port: u16,
}

impl Address {
    /// Takes `host:port` or a URL, and keeps nothing else of it.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let scheme = Some(scheme.to_ascii_lowercase()).filter(|it| it.starts_with("http"));
        let place = rest.rsplit('@').next()?;
        let url = Url::parse(&format!(
            "{}://{place}",
            scheme.as_deref().unwrap_or("kafka")
        ))
        .ok()?;
        let host = match url.host_str()? {
            "[::1]" | "0.0.0.0" | "[::]" => "127.0.0.1",
            host if host.eq_ignore_ascii_case("localhost") => "127.0.0.1",
            host => host,
        };
        Some(Self {
            host: host.to_ascii_lowercase(),
            port: url.port_or_known_default()?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Default)]
pub struct Addresses {
    pub listen: Address,
    pub registry_listen: Address,
    /// Every listener of every broker, as far as they are known.
    pub brokers: Vec<Address>,
    pub registry: Option<Address>,
}

impl Addresses {
    pub fn learn(&mut self, broker: &Broker) {
        let listeners = broker.configs.get("advertised.listeners");
        let all = listeners.into_iter().flat_map(|it| it.split(','));
        self.brokers
            .extend(all.chain([&*broker.address]).filter_map(Address::parse));
    }

    pub(super) fn is_headgate(&self, address: &Address) -> bool {
        address.port == self.listen.port
    }

    pub(super) fn is_broker(&self, address: &Address) -> bool {
        let has_port = address.port == USUAL_BROKER_PORT
            || self.brokers.iter().any(|it| it.port == address.port);
        self.brokers.contains(address) || has_port && address.port != self.listen.port
    }

    pub(super) fn is_other_registry(&self, address: &Address) -> bool {
        let is_ours = address.port == self.registry_listen.port;
        let may_be_ours =
            address.host == self.registry_listen.host && address.port != USUAL_REGISTRY_PORT;
        self.registry.as_ref() == Some(address) || !is_ours && !may_be_ours
    }
}
