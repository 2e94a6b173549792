//! Sets of GTIDs, as a server and a connector's stored offset write them.

use std::collections::BTreeMap;

/// The numbers of each source, in ranges that include their ends. A source is MySQL's server UUID
/// with its tag, or MariaDB's domain.
#[derive(Clone, Debug, Default)]
pub struct GtidSet(BTreeMap<String, Vec<(u64, u64)>>);

/// The source of one transaction, as a set names it.
pub(super) fn source_of(gtid: &str) -> &str {
    let parts = gtid.rsplit_once(':').or_else(|| gtid.split_once('-'));
    parts.map_or(gtid, |it| it.0)
}

impl GtidSet {
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for entry in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            match entry.split_once(':') {
                Some((uuid, parts)) => set.add_mysql(uuid, parts)?,
                None => set.add_mariadb(entry)?,
            }
        }
        set.0.values_mut().for_each(|it| it.sort_unstable());
        Some(set)
    }

    /// `1-5:7:tag:1-2`, where a tag holds for the ranges after it.
    fn add_mysql(&mut self, uuid: &str, parts: &str) -> Option<()> {
        let mut tag = "";
        for part in parts.split(':') {
            if !part.starts_with(|c: char| c.is_ascii_digit()) {
                tag = part;
                continue;
            }
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let source = format!("{uuid}:{tag}")
                .trim_end_matches(':')
                .to_ascii_lowercase();
            let range = (first.parse().ok()?, last.parse().ok()?);
            self.0.entry(source).or_default().push(range);
        }
        Some(())
    }

    /// `domain-server-number`, which stands for all of the domain up to that number.
    fn add_mariadb(&mut self, entry: &str) -> Option<()> {
        let (domain, rest) = entry.split_once('-')?;
        let range = (1, rest.split_once('-')?.1.parse().ok()?);
        self.0.entry(domain.to_owned()).or_default().push(range);
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has this number of a source that `is_wanted` takes.
    pub(super) fn has(&self, is_wanted: impl Fn(&str) -> bool, number: u64) -> bool {
        let mut ranges = self
            .0
            .iter()
            .filter(|it| is_wanted(it.0))
            .flat_map(|it| it.1);
        ranges.any(|(first, last)| (*first..=*last).contains(&number))
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|(source, ranges)| {
            let own = self.0.get(source).map_or(&[][..], Vec::as_slice);
            ranges.iter().all(|&(first, last)| {
                let step = |next: u64, &(from, to): &(u64, u64)| match from <= next {
                    true => next.max(to.saturating_add(1)),
                    false => next,
                };
                own.iter().fold(first, step) > last
            })
        })
    }

    /// Whether both have transactions of one MySQL server. MariaDB's domains are not unique.
    pub fn shares_a_server_with(&self, other: &Self) -> bool {
        (self.0.keys()).any(|it| it.parse::<u64>().is_err() && other.0.contains_key(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_contains_another_only_if_it_has_each_transaction() {
        for (set, within, beyond) in [
            ("a:1-5:7", "A:2-5,\na:7", "a:5-7"),
            ("a:4-6,a:1-3", "a:1-6", "a:1-6,b:1"),
            ("a:1-5:x:1-2", "a:x:2", "a:x:3"),
            ("0-1-5,0-2-9,1-1-2", "0-3-9,1-1-1", "1-1-3"),
            ("", "", "a:1"),
        ] {
            let [set, within, beyond] = [set, within, beyond].map(|it| GtidSet::parse(it).unwrap());
            assert!(set.contains(&within) && !set.contains(&beyond), "{set:?}");
        }
        assert!(
            ["a:1-", "0-1", "a"]
                .iter()
                .all(|it| GtidSet::parse(it).is_none())
        );
    }
}
