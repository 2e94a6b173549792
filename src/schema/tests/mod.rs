//! Holds the validators against independent decoders, and the diff against the additive rules.

mod avro;
mod compatibility;
mod diff;
mod json;
mod json_schema;
mod limits;
mod opaque;
mod protobuf;
mod row;

use serde_json::{Value, json};

pub use self::row::json_schema as json_schema_of;
use super::*;

/// Set `HEADGATE_TEST_SEED` to repeat a run. The seed is printed when a test fails.
pub fn seeded() -> fastrand::Rng {
    let given = std::env::var("HEADGATE_TEST_SEED")
        .ok()
        .map(|seed| seed.parse().unwrap());
    let seed = given.unwrap_or_else(|| fastrand::u64(..));
    println!("HEADGATE_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Changes, adds or removes one byte, or cuts the end off.
pub fn damage(random: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let at = random.usize(..=bytes.len());
    let likely = *random.choice(b"\0\x01\x02\x80{}[]\",:\\-+.e01 ").unwrap();
    let byte = if random.bool() { likely } else { random.u8(..) };
    match random.u8(..6) {
        0 => bytes.truncate(at),
        1 if at < bytes.len() => drop(bytes.remove(at)),
        2..=4 if at < bytes.len() => bytes[at] = byte,
        _ => bytes.insert(at, byte),
    }
    bytes
}

fn compile(format: Format, text: &Value) -> Schema {
    let schema = Schema::new(Definition::new(format, text.to_string()));
    assert_eq!(schema.model().err(), None, "{text}");
    schema
}

/// A file or folder of a published test suite. These are kept outside the repository.
fn outside_suite(path: &str) -> Option<std::path::PathBuf> {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let found = Some(root.join("../shared/suites").join(path)).filter(|path| path.exists());
    if found.is_none() {
        eprintln!("skipped: the suite {path} is not on this machine");
    }
    found
}

fn read_json(path: &std::path::Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
