//! A record's headers. They stay encoded, which keeps their order and repeated names.

use super::reader::{length_of, put_varint};
use super::{Reader, WireError};

/// The lengths and the first bytes of some headers' names, a bit for each. It proves at once that
/// a name is absent, as those that headgate looks for nearly always are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Names {
    lengths: u32,
    initials: u32,
}

impl Names {
    pub(super) const ANY: Self = Self {
        lengths: u32::MAX,
        initials: u32::MAX,
    };

    #[inline]
    fn of(name: &[u8]) -> Self {
        Self {
            lengths: 1 << (name.len() % 32),
            initials: name.first().map_or(0, |initial| 1 << (initial % 32)),
        }
    }

    #[inline]
    pub fn may_start_with(self, prefix: &[u8]) -> bool {
        Self::of(prefix).initials & !self.initials == 0
    }

    #[inline]
    fn may_hold(self, name: &[u8]) -> bool {
        Self::of(name).lengths & self.lengths != 0 && self.may_start_with(name)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Headers<'a> {
    pub(super) count: usize,
    pub(super) bytes: &'a [u8],
    pub(super) names: Names,
}

impl<'a> Headers<'a> {
    pub const NONE: Self = Self {
        count: 0,
        bytes: &[],
        names: Names::ANY,
    };

    pub fn count(self) -> usize {
        self.count
    }

    pub fn encoded_len(self) -> usize {
        self.bytes.len()
    }

    pub fn names(self) -> Names {
        self.names
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone {
        let mut reader = Reader::new(self.bytes, false);
        std::iter::from_fn(move || Some((reader.varbytes().ok()??, reader.varbytes().ok()?)))
    }

    #[inline]
    pub fn last(self, name: &str) -> Option<&'a [u8]> {
        let name = name.as_bytes();
        self.names.may_hold(name).then(|| self.search(name))?
    }

    #[inline(never)]
    fn search(self, name: &[u8]) -> Option<&'a [u8]> {
        self.iter().filter(|(found, _)| *found == name).last()?.1
    }

    /// Checks the encoding, and adds each name to `seen`.
    pub(super) fn check(self, seen: &mut Names) -> Result<(), WireError> {
        let mut reader = Reader::new(self.bytes, false);
        for _ in 0..self.count {
            let Some(name) = reader.varbytes()?.map(Names::of) else {
                return Err(WireError::Invalid("a header has a null name"));
            };
            seen.lengths |= name.lengths;
            seen.initials |= name.initials;
            reader.varbytes()?;
        }
        match reader.rest() {
            [] => Ok(()),
            _ => Err(WireError::Invalid(
                "a record has bytes after its last header",
            )),
        }
    }
}

/// Headers being put together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeaderList {
    pub(super) count: usize,
    pub(super) bytes: Vec<u8>,
}

impl HeaderList {
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            count: 0,
            bytes: Vec::with_capacity(bytes),
        }
    }

    pub fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        for field in [Some(name), value] {
            put_varint(&mut self.bytes, length_of(field));
            self.bytes.extend_from_slice(field.unwrap_or_default());
        }
        self.count += 1;
    }

    pub fn push_text(&mut self, name: &str, value: impl ToString) {
        self.push(name.as_bytes(), Some(value.to_string().as_bytes()));
    }

    pub fn extend(&mut self, headers: Headers<'_>) {
        self.count += headers.count;
        self.bytes.extend_from_slice(headers.bytes);
    }

    pub fn view(&self) -> Headers<'_> {
        Headers {
            count: self.count,
            bytes: &self.bytes,
            names: Names::ANY,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Batch, Codec, Draft};

    #[test]
    fn a_name_is_found_in_a_batch_exactly_where_a_search_finds_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut name = || {
                (0..random.u8(..40))
                    .map(|_| random.alphanumeric())
                    .collect()
            };
            let names: [String; 4] = std::array::from_fn(|_| name());
            let drafts = (0..random.u8(1..5)).map(|_| {
                let mut headers = HeaderList::default();
                for _ in 0..random.u8(..3) {
                    headers.push_text(&names[random.usize(..4)], random.u8(..2));
                }
                let (timestamp, key, value) = (0, None, None);
                Draft {
                    timestamp,
                    key,
                    value,
                    headers,
                }
            });
            let records = Batch::of(Codec::None, drafts.collect::<Vec<_>>()).inflated();
            for headers in records.iter().map(|record| record.headers) {
                for name in &names {
                    assert_eq!(headers.last(name), headers.search(name.as_bytes()));
                }
                let mut own = headers.iter();
                assert!(own.all(|(name, _)| records.names().may_start_with(name)));
            }
        }
    }
}
