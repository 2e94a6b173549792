//! What each fuzz target does with its input. `docs/internals/faults.md` says how to run them.
//!
//! A target panics when a parser does, or when it disagrees with an oracle: another implementation,
//! the slow path beside a quick one, or a round trip.

mod database;
mod files;
mod gate;
mod registry;
mod schemas;
mod seeds;
mod settings;
mod state;
mod stored;
mod wire;

use std::path::{Path, PathBuf};

pub struct Target {
    pub name: &'static str,
    /// True if the input was valid enough to reach the oracle.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from, made of the checkout's captures and examples.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const fn target(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Vec<Vec<u8>>) -> Target {
    Target { name, run, seeds }
}

pub const TARGETS: &[Target] = &[
    target("request", wire::request, seeds::requests),
    target("fetch", wire::response, seeds::responses),
    target("batch", wire::batch, seeds::batches),
    target("codec", wire::codec, seeds::compressed),
    target("json", schemas::json, seeds::plain_events),
    target("connect", schemas::connect, seeds::connect),
    target("avro", schemas::avro, seeds::avro),
    target("json-schema", schemas::json_schema, seeds::json_schemas),
    target("proto-file", schemas::proto_file, seeds::proto_files),
    target(
        "proto-payload",
        schemas::proto_payload,
        seeds::proto_payloads,
    ),
    target("diff", schemas::diff, seeds::schema_pairs),
    target("gate", gate::history, seeds::histories),
    target("headers", stored::headers, seeds::stand_ins),
    target("dead-letter", stored::dead_letter, seeds::records),
    target("state", state::records, seeds::state_topics),
    target("registry", registry::calls, seeds::registry_calls),
    target("database", database::any, seeds::database),
    target("settings", settings::any, seeds::settings),
    target("policy", files::policy, seeds::policies),
    target("corrections", files::corrections, seeds::corrections),
    target("dump", files::dump, seeds::dump_lines),
];

/// Divides an input that has several parts, such as a schema and its payloads.
const DIVIDER: &[u8] = b"\n~~\n";

fn split(input: &[u8]) -> Vec<&[u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, DIVIDER).chain([input.len()]);
    ends.map(|end| &input[std::mem::replace(&mut start, end + DIVIDER.len())..end])
        .collect()
}

fn join<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Vec<u8> {
    let parts: Vec<_> = parts.into_iter().map(|it| it.as_ref().to_vec()).collect();
    parts.join(DIVIDER)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The same text as an editor on Windows saves it, with a BOM and CRLF.
fn saved_on_windows(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    format!("\u{feff}{}", lines.replace('\n', "\r\n"))
}

/// What goes into a header or onto a terminal holds nothing that one would act on.
#[track_caller]
fn assert_printable(message: &str) {
    assert!(!message.contains(char::is_control), "{message:?}");
}

/// The files of a folder of the checkout, by name.
fn files_in(folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries
        .filter_map(|entry| Some((entry.path(), std::fs::read(entry.path()).ok()?)))
        .collect();
    files.sort();
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_reach_their_oracles_and_no_finding_comes_back() {
        for Target { name, run, seeds } in TARGETS {
            println!("{name}");
            let seeds = seeds();
            assert!(!seeds.is_empty(), "{name}");
            for seed in seeds {
                assert!(run(&seed), "{name}: {}", seed.escape_ascii());
            }
        }
        for (path, input) in files_in("fuzz/findings") {
            println!("{}", path.display());
            let name = path.file_stem().unwrap();
            let target = TARGETS.iter().find(|target| name == target.name);
            (target.expect("a finding is named TARGET.what-it-was").run)(&input);
        }
    }
}
