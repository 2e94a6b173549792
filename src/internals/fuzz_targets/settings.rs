//! The text that sets headgate up. An input is a reader's name, and then its text.

use std::any::TypeId;
use std::net::SocketAddr;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};

use super::{assert_printable, saved_on_windows, split, text};
use crate::admin::etag::names_etag;
use crate::aws::profile;
use crate::cdc::{Engine, Modes, Properties, TableName};
use crate::cli::config_file;
use crate::cli::security::Pairs;
use crate::credentials::oidc::read_answer;
use crate::ops::connectors::{Connector, Transforms};
use crate::ops::dead_letters::filter::Bound;
use crate::ops::doctor::Address;
use crate::ops::notify::parse_destinations;
use crate::store::Location;
use crate::{admin, credentials, origin};

pub fn any(input: &[u8]) -> bool {
    let [reader, bytes] = split(input)[..] else {
        return false;
    };
    let text = &text(bytes);
    match reader {
        b"config" => config(text),
        b"etags" => etags(text),
        b"tokens" => tokens(text),
        b"destinations" => destinations(text),
        b"connector" => connector(text),
        b"aws" => aws_profiles(text),
        b"pairs" => pairs(text),
        b"oidc" => oidc_answer(bytes),
        b"bound" => bound(text),
        b"host" => host(text),
        b"address" => Address::parse(text).is_some(),
        b"store" => text.parse::<Location>().is_ok(),
        b"jwt" => credentials::Token::new(text.clone()).is_ok_and(|it| it.expires.is_some()),
        _ => false,
    }
}

/// The `--config` file. The addresses to listen on are left out, since they would be resolved. A
/// BOM or CRLF changes nothing outside a string of several lines.
fn config(text: &str) -> bool {
    let is_checked =
        |arg: &clap::Arg| arg.get_value_parser().type_id() != TypeId::of::<SocketAddr>();
    let read = |text| config_file::parse_checking(text, is_checked).ok();
    let (settings, resaved) = (read(text), saved_on_windows(text));
    if !["\"\"\"", "'''", "\r", "\u{feff}"]
        .iter()
        .any(|it| text.contains(it))
    {
        assert_eq!(read(&resaved), settings);
    }
    settings.is_some_and(|it| !it.is_empty())
}

/// An `If-Match` header. One more tag in its list is found, and no tag of what does not exist.
fn etags(text: &str) -> bool {
    let names = |list: &str, etag| {
        let headers = HeaderMap::from_iter([(header::IF_MATCH, list.parse().ok()?)]);
        names_etag(&headers, header::IF_MATCH, etag).filter(|_| list.is_ascii())
    };
    assert_ne!(names(text, None), Some(true));
    assert_ne!(names(&format!("{text}, \"7\""), Some("\"7\"")), Some(false));
    names(text, Some("\"7\"")) == Some(true)
}

/// The admin's tokens. No error shows one, and a BOM or CRLF changes nothing.
fn tokens(text: &str) -> bool {
    match (
        admin::Token::list(text),
        admin::Token::list(&saved_on_windows(text)),
    ) {
        (Ok(tokens), Ok(again)) => {
            assert_eq!(tokens.len(), again.len());
            assert!(tokens.iter().zip(&again).all(|(a, b)| a.is_same(b)));
            true
        }
        (Err(error), Err(_)) => {
            assert_printable(&error);
            let mut long_words = text.split_whitespace().filter(|it| it.len() >= 16);
            assert!(!long_words.any(|it| error.contains(it)), "{error}");
            false
        }
        _ => panic!("a BOM or CRLF decides whether the tokens are read"),
    }
}

/// Nothing is sent to them. A BOM or CRLF changes nothing.
fn destinations(text: &str) -> bool {
    let read = parse_destinations(text);
    let read = read.inspect_err(|error| error.to_string().lines().for_each(assert_printable));
    let Ok(destinations) = read else { return false };
    let again = parse_destinations(&saved_on_windows(text)).unwrap();
    assert!(destinations.keys().eq(again.keys()));
    !destinations.is_empty()
}

/// A connector's JSON or properties file, with its modes, filters and transforms. The settings are
/// the same when each character is written as an escape.
fn connector(text: &str) -> bool {
    const REQUIRED: &str = "connector.class";
    let Ok(settings) = Properties::parse(text, REQUIRED) else {
        return false;
    };
    let escaped = |it: &str| String::from_iter(it.encode_utf16().map(|it| format!("\\u{it:04x}")));
    let pairs = Vec::from_iter(settings.starting_with("").filter(|it| !it.0.is_empty()));
    let lines = (pairs.iter()).map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value)));
    let again = Properties::parse(&String::from_iter(lines), REQUIRED).unwrap();
    assert_eq!(Vec::from_iter(again.starting_with("")), pairs);

    for engine in [Engine::Postgres, Engine::Mysql] {
        assert_printable(&Modes::of(engine, &settings).err().unwrap_or_default());
    }
    let connector = Connector::new("fuzz", settings);
    let table = TableName {
        schema: "public".into(),
        table: "orders".into(),
    };
    connector.captures(&table);
    connector.omits_column(&table, "id");
    connector.alters_column(&table, "id");
    connector.key_columns(&table);
    let topic = Transforms::of(&connector).topic(&table);
    connector.table_of_topic(&topic);
    connector.subscription();
    true
}

/// One of AWS's shared files. No value has a control character, and a BOM or CRLF changes nothing.
fn aws_profiles(text: &str) -> bool {
    let sections = profile::parse(text).ok();
    assert_eq!(profile::parse(&saved_on_windows(text)).ok(), sections);
    for settings in sections.iter().flat_map(|it| it.values()) {
        settings.values().for_each(|it| assert_printable(it));
    }
    sections.is_some_and(|it| !it.is_empty())
}

/// A flag's `a=1,b=2`, which is the same when it is written and read again.
fn pairs(text: &str) -> bool {
    let Ok(pairs) = Pairs::parse(text) else {
        return false;
    };
    let written = pairs
        .0
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    assert_eq!(Pairs::parse(&Vec::from_iter(written).join(",")), Ok(pairs));
    true
}

/// A token endpoint's answer. Whatever it says, the error can be printed.
fn oidc_answer(body: &[u8]) -> bool {
    let read = |status| read_answer(status, body, 1000).inspect_err(|it| assert_printable(it));
    assert!(read(StatusCode::BAD_REQUEST).is_err());
    read(StatusCode::OK).is_ok()
}

/// The end of a list of dead letters, which is the same when it is written and read again.
fn bound(text: &str) -> bool {
    let Ok(bound) = text.parse::<Bound>() else {
        return false;
    };
    assert_eq!(bound.to_string().parse(), Ok(bound));
    true
}

/// A request's `Host`. Whatever that is, a page from another origin is refused.
fn host(text: &str) -> bool {
    let Ok(host) = HeaderValue::from_str(text) else {
        return false;
    };
    let mut headers = HeaderMap::from_iter([(header::HOST, host)]);
    let bound = ([127, 0, 0, 1], 1).into();
    let is_taken = origin::check(&headers, bound).is_ok();
    headers.insert(
        header::ORIGIN,
        HeaderValue::from_static("http://page.invalid"),
    );
    assert!(origin::check(&headers, bound).is_err());
    is_taken
}
