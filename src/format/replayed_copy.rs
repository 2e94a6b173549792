//! A record's place in its partition's history, as it would have been without headgate.
//!
//! A record ranks by its offset, and a dead letter just before the offset that is its position.
//! A copy carries its original's rank in headers, which `docs/reference/formats.md` specifies.

use super::content::{Damage, Namespace};
use crate::wire::{HeaderList, Headers};

pub const HEADERS: Namespace = Namespace("headgate.replay.");
const VERSION: u32 = 1;
const NO_LETTER: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    position: i64,
    /// The offset in the dead-letter topic, which orders the letters of one position.
    letter: i64,
}

impl Rank {
    pub const LAST: Self = Self::of_record(i64::MAX);

    pub const fn of_record(offset: i64) -> Self {
        Self::of_letter(offset, NO_LETTER)
    }

    pub const fn of_letter(position: i64, letter: i64) -> Self {
        Self { position, letter }
    }

    /// The offset in the dead-letter topic, if it is a letter's.
    pub fn letter(self) -> Option<i64> {
        Some(self.letter).filter(|letter| *letter != NO_LETTER)
    }

    /// The rank of the record that is stored at `offset`, be it an original or a copy.
    pub fn read(offset: i64, headers: Headers<'_>) -> Result<Self, Damage> {
        if !HEADERS.is_used_in(headers) {
            return Ok(Self::of_record(offset));
        }
        if HEADERS.check_version(headers, VERSION) == Err(Damage::Newer) {
            return Err(Damage::Newer);
        }
        let parse = |text: String| match text.split_once('-') {
            Some((position, letter)) => Some(Self::of_letter(
                position.parse().ok()?,
                letter.parse().ok()?,
            )),
            None => text.parse().ok().map(Self::of_record),
        };
        let stated = HEADERS.get(headers, "rank").ok().and_then(parse);
        // No copy precedes its original, so such a rank was mirrored from another log.
        let stated = stated.filter(|rank| rank.position <= offset);
        Ok(stated.unwrap_or(Self::of_record(offset)))
    }

    /// The headers that a copy of this rank carries.
    pub fn labels(self) -> HeaderList {
        let mut labels = HeaderList::default();
        HEADERS.put(&mut labels, "version", VERSION);
        match self.letter {
            NO_LETTER => HEADERS.put(&mut labels, "rank", self.position),
            letter => HEADERS.put(&mut labels, "rank", format!("{}-{letter}", self.position)),
        }
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(version: &str, rank: &str) -> HeaderList {
        let mut headers = HeaderList::default();
        headers.push_text("headgate.replay.version", version);
        headers.push_text("headgate.replay.rank", rank);
        headers
    }

    #[test]
    fn the_stored_format_does_not_change() {
        for (rank, text) in [
            (Rank::of_record(41), "41"),
            (Rank::of_letter(41, 7), "41-7"),
        ] {
            let headers = stored("1", text);
            assert!(rank.labels().view().iter().eq(headers.view().iter()));
            assert_eq!(Rank::read(50, headers.view()), Ok(rank));
        }
    }

    #[test]
    fn letters_rank_in_their_order_before_the_record_at_their_position() {
        let ranks = [
            Rank::of_record(40),
            Rank::of_letter(41, 7),
            Rank::of_letter(41, 8),
            Rank::of_record(41),
            Rank::of_letter(42, 0),
        ];
        assert!(ranks.is_sorted());
    }

    #[test]
    fn a_rank_that_cannot_be_true_is_ignored_and_a_newer_one_is_refused() {
        for text in ["51", "x", "1-", ""] {
            let rank = Rank::read(50, stored("1", text).view());
            assert_eq!(rank, Ok(Rank::of_record(50)));
        }
        assert_eq!(Rank::read(50, stored("2", "1").view()), Err(Damage::Newer));
    }
}
