//! A page of dead letters in the order of their times, and one letter by its id.

use super::{Letters, View};
use crate::format::content::Damage;
use crate::format::dead_letter::{Letter, LetterId};
use crate::ops::dead_letters::filter::Bound;
use crate::ops::dead_letters::reader::{DeadLetterReader, LetterItem};
use crate::ops::dead_letters::{DeadLetterError, DeadLetters, Filter, Status};
use crate::ops::page::Lowest;
use crate::policy::Rule;

/// Which of a list's letters are wanted.
pub struct Paging {
    pub is_newest_first: bool,
    /// The last letter of the page before. It need not be in the list any more.
    pub after: Option<LetterId>,
    pub limit: usize,
    /// A larger letter is shown by its key alone. With `None`, no content is shown.
    pub max_shown_bytes: Option<usize>,
}

pub struct Page {
    pub letters: Vec<View>,
    /// The id to go on after, unless this page is the last.
    pub next: Option<String>,
    /// How many letters the whole list has.
    pub total: u64,
    /// How many of those come before this page.
    pub preceding: u64,
    /// How many of `total` only wait their turn.
    pub queued: u64,
    pub bound: Bound,
}

impl Paging {
    /// Lower ones come first. Neither a resolution nor an erase changes it.
    fn place_of(&self, letter: &Letter) -> [i64; 3] {
        let partition = letter.letter_partition.dead_letter_partition.into();
        [letter.refused_at_ms, partition, letter.place.offset]
            .map(|it| if self.is_newest_first { !it } else { it })
    }

    /// The place of the first letter with this id and status, or else of the last one with this id.
    async fn find(
        &self,
        dead_letters: &DeadLetters<'_>,
        filter: &Filter,
        status: Status,
        id: LetterId,
    ) -> Result<Option<[i64; 3]>, DeadLetterError> {
        let bound = dead_letters.services.read_bound.without_content();
        let (mut reader, mut place) = (DeadLetterReader::open(dead_letters, &bound).await?, None);
        while let Some(item) = reader.next().await? {
            if let LetterItem::Letter(letter, _) = item
                && letter.id == id
                && filter.admits_labels(&letter)
            {
                place = Some(self.place_of(&letter));
                if status.admits(&letter) {
                    break;
                }
            }
        }
        Ok(place)
    }
}

/// Takes from a letter the content that is not to be shown. True if it is left whole.
pub fn withhold(letter: &mut Letter, max_bytes: Option<usize>) -> bool {
    let is_unjoined = (letter.damage.take_if(|it| *it == Damage::TooLarge)).is_some();
    let fits = |bytes| max_bytes.is_some_and(|max| bytes <= max);
    let is_whole = !is_unjoined && fits(letter.size_bytes);
    if !is_whole {
        let content = std::mem::take(&mut letter.content);
        letter.content.key = content.key.filter(|key| fits(key.len()));
    }
    is_whole
}

impl<'a> Letters<'a> {
    /// `None` if the letter that the page is to follow is gone.
    pub async fn page(
        dead_letters: &'a DeadLetters<'a>,
        (filter, status): (&'a Filter, Status),
        paging: &Paging,
    ) -> Result<Option<Page>, DeadLetterError> {
        let mut letters = Self::open(dead_letters, filter, status).await?;
        let after = match paging.after {
            Some(id) => match paging.find(dead_letters, filter, status, id).await? {
                None => return Ok(None),
                found => found,
            },
            None => None,
        };
        let mut page = Page {
            letters: Vec::new(),
            next: None,
            total: 0,
            preceding: 0,
            queued: 0,
            bound: letters.bound(),
        };
        let mut chosen = Lowest::new(paging.limit);
        while let Some(mut letter) = letters.next().await? {
            page.total += 1;
            page.queued += u64::from(letter.rule == Rule::Queued.name());
            let place = paging.place_of(&letter);
            if after.is_some_and(|after| place <= after) {
                page.preceding += 1;
                continue;
            }
            chosen.offer(place, || {
                let is_whole = withhold(&mut letter, paging.max_shown_bytes);
                // A copy, which does not keep the letter's whole batch alive.
                letter.content = letter.content.draft().into();
                let bytes = letter.content.len_bytes();
                ((letter, is_whole), bytes)
            });
        }
        let has_more = chosen.has_more();
        for (letter, is_whole) in chosen.into_items() {
            page.letters.push(letters.show(*letter, is_whole).await?);
        }
        page.next = (page.letters.last().filter(|_| has_more)).map(|last| last.id.clone());
        Ok(Some(page))
    }

    /// The first letter that waits, or else the last. A record that is sent again after it was
    /// resolved has the same id, so a filter by id can admit several.
    pub async fn latest(&mut self) -> Result<Option<Box<Letter>>, DeadLetterError> {
        let mut latest = None;
        while let Some(letter) = self.next().await? {
            if letter.resolution.is_none() {
                return Ok(Some(letter));
            }
            self.seen.pop(&letter.id);
            latest = Some(letter);
        }
        Ok(latest)
    }
}
