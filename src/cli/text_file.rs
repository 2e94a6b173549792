//! Reads a file that a command was given, as an editor or a shell may have saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::ensure;
use encoding_rs_io::DecodeReaderBytes;

/// With no byte order mark, and as UTF-8 if it was UTF-16. `limit` is `max_bytes` in words.
pub fn read(path: &Path, (max_bytes, limit): (u64, &str)) -> anyhow::Result<Vec<u8>> {
    let (file, mut bytes) = (DecodeReaderBytes::new(File::open(path)?), Vec::new());
    file.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= max_bytes,
        "it is larger than the limit of {limit}"
    );
    Ok(bytes)
}
