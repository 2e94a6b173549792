//! Reads a file of JSON Lines, or standard input, a line at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};

/// Room for the largest record that the sidecar takes, escaped.
const MAX_LINE_BYTES: u64 = 512 << 20;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// The lines that are not blank, with their numbers.
pub fn lines(
    path: &Path,
) -> anyhow::Result<impl Iterator<Item = anyhow::Result<(usize, Vec<u8>)>>> {
    let unreadable = || format!("cannot read {}", path.display());
    let input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut input = BufReader::new(input);
    let mut next = move || {
        let mut line = Vec::new();
        let length = input
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .with_context(unreadable)?;
        ensure!(
            (length as u64) < MAX_LINE_BYTES,
            "{} has a line of over 512 MiB",
            path.display()
        );
        ensure!(
            !matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "{} is UTF-16; save it as UTF-8",
            path.display()
        );
        if line.starts_with(BOM) {
            line.drain(..BOM.len());
        }
        Ok((length > 0).then_some(line))
    };
    let numbered = std::iter::from_fn(move || next().transpose())
        .zip(1..)
        .map(|(line, number)| Ok((number, line?)));
    Ok(numbered.filter(|line| !matches!(line, Ok((_, text)) if text.trim_ascii().is_empty())))
}
