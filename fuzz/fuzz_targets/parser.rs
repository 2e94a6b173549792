//! Fuzzes the target that `FUZZ_TARGET` names, and first puts its seeds in `FUZZ_CORPUS`. One binary
//! serves every target, since each would link the whole crate.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use headgate::internals::fuzz_targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let names: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("FUZZ_TARGET must be one of {}", names.join(", ")))
});

fn plant_seeds(corpus: &Path) {
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed)
            .expect("FUZZ_CORPUS is a folder");
    }
}

libfuzzer_sys::fuzz_target!(
    init: if let Some(corpus) = std::env::var_os("FUZZ_CORPUS") {
        plant_seeds(corpus.as_ref());
    },
    |input: &[u8]| {
        (TARGET.run)(input);
    }
);
