//! Judges whether a connector's records and schemas really go through headgate.

use super::Severity::{Serious, Warning};
use super::addresses::{Address, Addresses};
use super::review::Review;

const BOOTSTRAP: &str = "producer.override.bootstrap.servers";

pub fn judge(review: &mut Review, addresses: &Addresses, is_judged: bool) {
    records(review, addresses, is_judged);
    login(review);
    for converter in ["key.converter", "value.converter"] {
        schemas(review, addresses, converter);
    }
}

fn records(review: &mut Review, addresses: &Addresses, is_judged: bool) {
    let listen = &addresses.listen;
    let fix = match review.is_exactly_once() {
        true => format!("Set the worker's bootstrap.servers={listen}, and no other address."),
        false => format!("Set {BOOTSTRAP}={listen}, and no other address."),
    };
    let policy = review
        .worker
        .and_then(|it| it.get("connector.client.config.override.policy"));
    let is_forbidden =
        policy.is_some_and(|it| ["none", "principal"].contains(&&*it.to_ascii_lowercase()));
    if is_forbidden && review.connector.settings.get(BOOTSTRAP).is_some() {
        review.notes.add(
            Serious,
            "kafka-route",
            format!("The worker's connector.client.config.override.policy forbids {BOOTSTRAP}."),
            "Set that policy to All.",
        );
    }
    let inherited = || review.worker?.get("bootstrap.servers");
    let Some(servers) = review.lookup(BOOTSTRAP).or_else(inherited) else {
        // Connect's API does not show a worker's settings, so there is only evidence to go by.
        let (severity, evidence) = match (is_judged, review.is_exactly_once()) {
            (true, _) => (
                Warning,
                "headgate has judged its events before, but may be bypassed now",
            ),
            (false, true) => (
                Warning,
                "that is usual for exactly-once, but cannot be confirmed",
            ),
            (false, false) => (
                Serious,
                "nothing shows that headgate has ever judged its events",
            ),
        };
        return review.notes.add(
            severity,
            "kafka-route",
            format!("It writes to wherever its worker does; {evidence}."),
            format!("{fix} If the worker itself points at headgate, show that with --worker-file."),
        );
    };
    let Some(servers) = review.known("bootstrap.servers", servers) else {
        return;
    };
    let Some(servers) = list(review, "bootstrap.servers", servers) else {
        return;
    };
    if let Some(broker) = servers.iter().find(|it| addresses.is_broker(it)) {
        let problem = format!(
            "It bootstraps from {broker}, which is a broker, so its events bypass headgate."
        );
        review.notes.add(Serious, "kafka-route", problem, fix);
    } else if let Some(other) = servers.iter().find(|it| !addresses.is_headgate(it)) {
        review.notes.add(
            Warning,
            "kafka-route",
            format!("It bootstraps from {other}, which is neither a known broker nor headgate's {listen}."),
            format!("{fix} If that is headgate, give the doctor the sidecar's --listen."),
        );
    } else if servers.iter().any(|it| *it != servers[0]) {
        let problem = "It bootstraps from several sidecars, but all of a producer's connections must reach one.";
        review.notes.add(Warning, "kafka-route", problem, fix);
    }
}

/// These mechanisms name the host that the client dialled, which is headgate's and no broker's.
fn login(review: &mut Review) {
    let mechanism = review.word("producer.override.sasl.mechanism", "");
    let (name, fix) = match mechanism.as_deref() {
        Some("aws_msk_iam") => (
            "AWS_MSK_IAM",
            "Set sasl.mechanism=OAUTHBEARER, with AWS's IAMOAuthBearerLoginCallbackHandler.",
        ),
        Some("gssapi") => (
            "GSSAPI",
            "Give the producer a login by PLAIN, SCRAM or OAUTHBEARER.",
        ),
        _ => return,
    };
    let problem = format!(
        "Its producer logs in by {name}, which names the host that it dialled. Through headgate, brokers refuse that."
    );
    review.notes.add(Serious, "client-login", problem, fix);
}

fn schemas(review: &mut Review, addresses: &Addresses, converter: &str) {
    let (own, key) = (
        &review.connector.settings,
        format!("{converter}.schema.registry.url"),
    );
    let ours = &addresses.registry_listen;
    let Some(place) = review.place_of(converter) else {
        return match own.get(&key) {
            Some(_) => review.notes.add(
                Warning,
                "registry-route",
                format!(
                    "Connect ignores {key}, since the connector does not set {converter} itself."
                ),
                format!("Set {converter} in the connector too."),
            ),
            None => review.notes.unchecked(format_args!(
                "the registry of {converter}, which the worker sets"
            )),
        };
    };
    let class = place.get(converter).unwrap_or_default();
    if class.contains("apicurio") || class.contains("amazonaws") {
        return review.notes.add(
            Warning,
            "registry-route",
            format!("{converter} does not speak the Confluent API, so a schema that its registry refuses fails the task."),
            format!("Use one of Confluent's converters, with {key}=http://{ours}."),
        );
    }
    let urls = place
        .get(&key)
        .filter(|_| !class.starts_with("org.apache.kafka."));
    let urls = urls.and_then(|urls| review.known(&key, urls));
    let Some(urls) = urls.and_then(|urls| list(review, &key, urls)) else {
        return;
    };
    let fix = format!(
        "Set {converter} and {key}=http://{ours} in the connector, and give the sidecar --registry."
    );
    if let Some(other) = urls.iter().find(|it| addresses.is_other_registry(it)) {
        let problem = format!(
            "{converter} registers schemas at {other}, past headgate, so a refused schema fails the task."
        );
        review.notes.add(Serious, "registry-route", problem, fix);
    } else if let Some(other) = urls.iter().find(|it| it.port != ours.port) {
        review.notes.add(
            Warning,
            "registry-route",
            format!("{converter} registers schemas at {other}, which is neither --registry nor headgate's {ours}."),
            format!("{fix} If that is headgate, give the doctor the sidecar's --registry-listen."),
        );
    }
}

fn list(review: &mut Review, key: &str, text: &str) -> Option<Vec<Address>> {
    // A password may hold a comma, and what stands before that must not be taken for an address.
    let mut entries: Vec<String> = Vec::new();
    for piece in text.split(',').filter(|it| !it.trim().is_empty()) {
        match entries.last_mut() {
            Some(last) if text.contains('@') && !piece.contains("://") => last.push_str(piece),
            _ => entries.push(piece.to_owned()),
        }
    }
    let addresses: Option<Vec<_>> = entries.iter().map(|it| Address::parse(it)).collect();
    let addresses = addresses.filter(|it| !it.is_empty());
    if addresses.is_none() {
        let problem = format!("{key} is not a list of addresses.");
        review.notes.add(
            Serious,
            "invalid-setting",
            problem,
            "Give a host and a port for each, with commas between.",
        );
    }
    addresses
}
