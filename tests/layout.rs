//! Holds the source to the map in `src/lib.rs`: imports point down it, the modules below its line
//! never wait, and no two files import each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const MAP: &str = include_str!("../src/lib.rs");

/// Each file's module path, with its text apart from tests and comments.
fn sources(folder: &Path, module: &[String], all: &mut BTreeMap<Vec<String>, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if [
            "tests",
            "schedules",
            "histories",
            "internals",
            "lib",
            "main",
        ]
        .contains(&&*name)
        {
            continue;
        }
        let inner = [module, &[name.clone()][..usize::from(name != "mod")]].concat();
        if path.is_dir() {
            sources(&path, &inner, all);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let shipped = text.lines().take_while(|it| !it.ends_with("mod tests {"));
            let code = shipped.filter(|line| !line.trim_start().starts_with("//"));
            all.insert(inner, code.collect::<Vec<_>>().join("\n"));
        }
    }
}

fn crate_sources() -> BTreeMap<Vec<String>, String> {
    let mut all = BTreeMap::new();
    sources(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &[],
        &mut all,
    );
    all
}

/// The modules of each row of the tables in `text`.
fn rows(text: &str) -> Vec<Vec<&str>> {
    let cells = text
        .lines()
        .filter_map(|line| line.strip_prefix("//! | `")?.split_once("` |"));
    cells
        .map(|(names, _)| names.split("`, `").collect())
        .collect()
}

/// The names that follow `prefix`, alone or in braces.
fn named_after<'a>(code: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let first_name = |text: &'a str| {
        text.trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    };
    let paths = code
        .split(prefix)
        .skip(1)
        .flat_map(|rest| match rest.strip_prefix('{') {
            Some(list) => list.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        });
    paths
        .filter_map(first_name)
        .filter(|name| !name.is_empty())
        .collect()
}

#[test]
fn imports_point_down_the_map() {
    let rows = rows(MAP);
    let row_of = |name: &str| {
        let row = rows.iter().position(|row| row.contains(&name));
        row.unwrap_or_else(|| panic!("`{name}` is not in the map"))
    };
    for (module, code) in crate_sources() {
        for imported in named_after(&code, "crate::") {
            let points_down = row_of(imported) > row_of(&module[0]);
            assert!(
                points_down || imported == module[0],
                "{module:?} imports `{imported}`"
            );
        }
    }
}

#[test]
fn the_modules_that_decide_use_no_tokio_socket_file_or_clock() {
    let deciding = rows(MAP.split_once("Those wait.").unwrap().1).concat();
    assert!(deciding.contains(&"protocol"));
    for (module, code) in crate_sources() {
        for waiting in [
            "tokio",
            "async ",
            "rdkafka",
            "TcpStream",
            "std::fs",
            "::now()",
        ] {
            let is_allowed = !deciding.contains(&&*module[0]);
            assert!(
                is_allowed || !code.contains(waiting),
                "{module:?} uses {waiting}"
            );
        }
    }
}

#[test]
fn no_files_of_one_folder_import_each_other_in_a_cycle() {
    let sources = crate_sources();
    let siblings = |module: &Vec<String>| {
        let parent = &module[..module.len() - 1];
        let absolute = format!("crate::{}::", parent.join("::"));
        let names = ["super::", &absolute].map(|prefix| named_after(&sources[module], prefix));
        let modules = names
            .into_iter()
            .flatten()
            .map(|name| [parent, &[name.to_owned()]].concat());
        modules
            .filter(|it| it != module && sources.contains_key(it))
            .collect::<Vec<_>>()
    };
    for start in sources.keys() {
        let (mut next, mut reached) = (siblings(start), BTreeSet::new());
        while let Some(module) = next.pop() {
            assert_ne!(&module, start, "it imports itself through {reached:?}");
            if reached.insert(module.clone()) {
                next.extend(siblings(&module));
            }
        }
    }
}
