//! The headers that headgate gave a record before, when another tool sends that record again.
//!
//! Each round trip adds another set of them, so only a format's latest set travels on. A *set* is a
//! format's headers in a row, begun as headgate begins them. A client's own header is in none,
//! whatever its name.

use crate::format::dead_letter::moved::Moved;
use crate::wire::Headers;

struct Format {
    /// Without `headgate.`, in the order of writing.
    names: &'static [&'static str],
    /// How many of the first of those every set has.
    required: usize,
    is_first_value: fn(&[u8]) -> bool,
}

const fn versioned(required: usize, names: &'static [&'static str]) -> Format {
    Format {
        names,
        required,
        is_first_value: |value| !value.is_empty() && value.iter().all(u8::is_ascii_digit),
    }
}

#[rustfmt::skip]
const FORMATS: [Format; 7] = [
    versioned(6, &[
        "version", "id", "topic", "partition", "position", "timestamp", "policy", "rule", "path",
        "reason", "change", "producer-id", "producer-epoch", "serial", "topic-id",
        "topic-partitions", "topic-compaction",
    ]),
    versioned(4, &[
        "chunk.version", "chunk.group", "chunk.index", "chunk.count", "chunk.layout",
        "chunk.previous", "chunk.length", "chunk.checksum",
    ]),
    versioned(3, &[
        "claim.version", "claim.topic", "claim.id", "claim.layout", "claim.length", "claim.checksum",
    ]),
    versioned(2, &["replay.version", "replay.rank"]),
    versioned(1, &["repair.version"]),
    Format {
        names: &["adapted"],
        required: 1,
        is_first_value: |value| value.len() == 12 && value.iter().all(u8::is_ascii_hexdigit),
    },
    Format {
        names: &["moved"],
        required: 1,
        is_first_value: |value| Moved::parse(value).is_some(),
    },
];

/// What is left of a reserved name without its prefixes. Earlier releases added one each time.
fn bare(name: &[u8]) -> Option<&[u8]> {
    let mut rest = name.strip_prefix(super::NAMESPACE)?;
    while let Some(shorter) = rest.strip_prefix(super::CLIENT) {
        rest = shorter;
    }
    Some(rest)
}

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl Format {
    /// The length of the set that these headers begin with, if they begin with one.
    fn set_len<'a>(&self, headers: impl Iterator<Item = Header<'a>>) -> Option<usize> {
        let (mut names, mut len, mut prefix_len) = (self.names.iter(), 0, None);
        for (name, value) in headers {
            let Some(bare) = bare(name) else { break };
            let is_next = |it: &&str| it.as_bytes() == bare;
            let belongs = match len < self.required {
                true => names.next().is_some_and(is_next),
                false => names.any(is_next),
            };
            let prefix = name.len() - bare.len();
            if !belongs
                || *prefix_len.get_or_insert(prefix) != prefix
                || len == 0 && !value.is_some_and(self.is_first_value)
            {
                break;
            }
            len += 1;
        }
        (len >= self.required).then_some(len)
    }
}

/// Each header, with the format of the set that it is in and that set's first place.
fn with_sets(headers: Headers<'_>) -> impl Iterator<Item = (Header<'_>, Option<(usize, usize)>)> {
    let (mut rest, mut set, mut end) = (headers.iter(), None, 0);
    (0..).map_while(move |at| {
        if at >= end {
            let mut formats = FORMATS.iter().enumerate();
            let found = formats.find_map(|(format, it)| Some((format, it.set_len(rest.clone())?)));
            (set, end) = found.map_or((None, at), |(format, len)| (Some((format, at)), at + len));
        }
        Some((rest.next()?, set))
    })
}

/// The headers without the sets that a later one of the same format follows.
pub(super) fn without_earlier_sets(headers: Headers<'_>) -> impl Iterator<Item = Header<'_>> {
    let mut latest = [0; FORMATS.len()];
    for (format, first) in with_sets(headers).filter_map(|(_, set)| set) {
        latest[format] = first;
    }
    with_sets(headers)
        .filter(move |(_, set)| set.is_none_or(|(format, first)| latest[format] == first))
        .map(|(header, _)| header)
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::format::claim_check::Check;
    use crate::format::dead_letter::{Compaction, Sender, TopicFacts};
    use crate::format::replayed_copy::Rank;
    use crate::format::{repair, reserved};
    use crate::policy::{Rule, Violation};
    use crate::wire::produce::TopicPartition;
    use crate::wire::{Batch, Codec, Draft, HeaderList, OwnedRecord, ProducerSequence, Record};

    fn list(text: &str) -> HeaderList {
        let mut headers = HeaderList::default();
        for (name, value) in text.split(' ').filter_map(|it| it.split_once('=')) {
            headers.push_text(name, value);
        }
        headers
    }

    /// The last record that headgate stores for one with these headers.
    fn stored(headers: &HeaderList, write: impl Fn(Record<'_>) -> OwnedRecord) -> HeaderList {
        let draft = Draft {
            timestamp: 1,
            key: Some(b"k"),
            value: Some(&[b'{'; 20_000]),
            headers: headers.clone(),
        };
        write(Batch::of(Codec::None, [draft]).inflated().get(0)).headers
    }

    fn letter(record: Record<'_>, max_bytes: usize) -> OwnedRecord {
        let origin = TopicPartition {
            topic: "orders".into(),
            partition: 2,
        };
        let transaction = ProducerSequence {
            producer_id: 7,
            epoch: 1,
            sequence: 0,
        };
        let facts = TopicFacts {
            id: Some(Uuid::nil()),
            partitions: Some(3),
            compaction: Some(Compaction::Off),
        };
        let mut sender = Sender::new(&origin, "default", Some(transaction));
        sender.topic_labels = facts.labels();
        let violation = Violation {
            rule: Rule::Malformed,
            path: "$".into(),
            reason: "why".into(),
            change: Some("c1".into()),
        };
        let letter = sender.letter(record, &violation, 41, max_bytes, Uuid::nil);
        letter.unwrap().into_drafts().last().unwrap().into()
    }

    #[test]
    fn a_record_that_is_sent_again_and_again_stops_growing_and_keeps_its_clients_headers() {
        let labelled = |record: Record<'_>, labels: HeaderList| {
            OwnedRecord::from(reserved::labelled(&record, Some(labels.view())))
        };
        let writes: [&dyn Fn(Record<'_>) -> OwnedRecord; 7] = [
            &|record| letter(record, 100_000),
            &|record| letter(record, 8000),
            &|record| {
                let moved = Moved::parse(format!("1 2 {} 3 4", Uuid::nil()).as_bytes());
                moved.unwrap().copy(letter(record, 100_000), 0)
            },
            &|record| {
                let check = Check::new(&record, "orders", 0, 8000, Uuid::nil()).unwrap();
                check.pointer(&record, None).into()
            },
            &|record| labelled(record, Rank::of_letter(41, 7).labels()),
            &|record| labelled(record, repair::headers(Headers::NONE, true)),
            &|record| labelled(record, list("headgate.adapted=0123456789ab")),
        ];
        let own = "trace=a headgate.version=1 headgate.rule=mine trace=b headgate.adapted=no";
        let renamed = list(&own.replace("headgate.", "headgate.client."));
        for (kind, write) in writes.into_iter().enumerate() {
            let second = stored(&stored(&list(own), write), write);
            let fifth = (2..5).fold(second.clone(), |headers, _| stored(&headers, write));
            let names = |it: &HeaderList| Vec::from_iter(it.view().iter().map(|it| it.0.to_vec()));
            assert_eq!(names(&fifth), names(&second), "{kind}");
            assert!(fifth.view().iter().take(5).eq(renamed.view().iter()));
        }
    }

    #[test]
    fn what_an_earlier_release_piled_up_is_left_behind() {
        let piled = list(
            "headgate.client.client.replay.version=1 headgate.client.client.replay.rank=1 a=b \
             headgate.client.replay.version=1 headgate.client.replay.rank=2 \
             headgate.replay.version=1 headgate.replay.rank=3",
        );
        assert_eq!(
            stored(&piled, |record| reserved::escape(&record).into()),
            list("a=b headgate.client.replay.version=1 headgate.client.replay.rank=3")
        );
    }
}
