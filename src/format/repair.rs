//! The headers of the deletes and tombstones that `verify --repair` writes, which
//! `docs/reference/formats.md` specifies.

use super::content::Namespace;
use super::reserved;
use crate::wire::{HeaderList, Headers};

const HEADERS: Namespace = Namespace("headgate.repair.");
const VERSION: u32 = 1;

/// `last` are those of the row's last event. What names its schemas is kept, and so is all else
/// that is still true.
pub fn headers(last: Headers<'_>, has_value: bool) -> HeaderList {
    let mut headers = HeaderList::default();
    for (name, value) in last.iter() {
        let names_value = name == b"__value_schema_id" || name.starts_with(b"apicurio.value.");
        match name {
            _ if reserved::is_own(name) || names_value && !has_value => {}
            b"__debezium.oldkey" | b"__debezium.newkey" => {}
            b"__op" => headers.push(name, Some(b"d")),
            _ => headers.push(name, value),
        }
    }
    HEADERS.put(&mut headers, "version", VERSION);
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_does_not_change() {
        let mut last = HeaderList::default();
        for name in ["trace", "__op", "__value_schema_id", "headgate.replay.rank"] {
            last.push_text(name, "u");
        }
        let mut expected = HeaderList::default();
        for (name, value) in [
            ("trace", "u"),
            ("__op", "d"),
            ("headgate.repair.version", "1"),
        ] {
            expected.push_text(name, value);
        }
        let written = headers(last.view(), false);
        assert!(written.view().iter().eq(expected.view().iter()));
        assert!(
            headers(last.view(), true)
                .view()
                .last("__value_schema_id")
                .is_some()
        );
    }
}
