//! Reads the small text files that settings name, and reads them again when they change.

mod reload;

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};

pub use self::reload::{Watch, fixed, reloading};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Hidden files are editors' and Kubernetes' own.
pub fn read_files(
    folder: &Path,
    depth: usize,
    is_wanted: &dyn Fn(&str) -> bool,
) -> anyhow::Result<Vec<(String, String)>> {
    let unreadable = || format!("cannot read {}", folder.display());
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(unreadable)? {
        let entry = entry.with_context(unreadable)?;
        let (name, path) = (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        );
        if name.starts_with('.') {
            continue;
        }
        if depth > 0 && path.is_dir() {
            let inside = read_files(&path, depth - 1, is_wanted)?.into_iter();
            files.extend(inside.map(|(inner, text)| (format!("{name}/{inner}"), text)));
        } else if is_wanted(&name) {
            files.push((name, read_text(&path)?));
        }
    }
    files.sort();
    Ok(files)
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        length as u64 <= MAX_FILE_BYTES,
        "{} is larger than the limit of 16 MiB",
        path.display()
    );
    String::from_utf8(bytes)
        .map_err(|_| anyhow!("{} is not UTF-8; save it in that encoding", path.display()))
}
