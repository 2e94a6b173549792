//! The state topic, and the files that its contents are exported to.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::{assert_printable, split};
use crate::clock::Time;
use crate::format::baselines_file::BaselinesFile;
use crate::format::state::Kind;
use crate::format::state::backup::Backup;
use crate::format::state::snapshot::{BadSnapshot, Snapshot, SnapshotEnd, SnapshotPart};
use crate::gate::{Baselines, Gate};
use crate::ops::audit::Entry;
use crate::ops::audit::lines::Lines;
use crate::ops::baselines::{baselines_in, policies_in};
use crate::policy::Policies;
use crate::state::Fold;
use crate::state::log::record_of;
use crate::wire::OwnedRecord;

/// Records of the state topic, each a key, a space and a value, or only the key of a tombstone. A
/// backup may come before them. A file of baselines stands alone.
pub fn records(input: &[u8]) -> bool {
    if baselines_file(input) {
        return true;
    }
    let parts = split(input);
    let restored = backup(parts[0]);
    let is_restored = restored.is_some();
    let (fold, mut is_understood) = (restored.unwrap_or_default(), true);
    let records = parts.iter().skip(is_restored.into()).take(32).map(|part| {
        let mut halves = part.splitn(2, |byte| *byte == b' ');
        record(halves.next().unwrap_or_default(), halves.next())
    });
    let records = Vec::from_iter(records);
    for record in &records {
        is_understood &= fold.apply(0, record).is_ok();
    }
    write_audit_trail(&fold, &records);
    for unreadable in fold.unreadable() {
        assert_printable(&unreadable.to_string());
    }
    let no_files = Policies::parse(&[], &[]).unwrap();
    no_files.with_stored(&fold.policies.borrow(), false);
    describe_changes(&fold.baselines.read());
    // A backup that was edited may list things in another order than a fold keeps them in.
    is_understood && (is_restored || check_snapshot(&fold).is_ok())
}

fn write_audit_trail(fold: &Fold, records: &[OwnedRecord]) {
    let mut write = |entry: Entry| drop(serde_json::to_vec(&entry).unwrap());
    let mut lines = Lines::new(fold.policies.borrow().clone(), &mut write);
    for (offset, record) in (0..).zip(records) {
        if let (Some(key), Some(value)) = (&record.key, &record.value) {
            lines.read((offset, Time(offset)), key, value);
        }
    }
    lines.finish(|_| None);
}

pub fn record(key: &[u8], value: Option<&[u8]>) -> OwnedRecord {
    OwnedRecord {
        key: Some(Bytes::copy_from_slice(key)),
        value: value.map(Bytes::copy_from_slice),
        ..OwnedRecord::default()
    }
}

/// A snapshot that is cut into records, joined and restored gives the same snapshot again. It can
/// be refused if records contradict each other, as those that headgate writes never do.
pub fn check_snapshot(fold: &Fold) -> Result<(), BadSnapshot> {
    let mut records = fold.snapshot().records(Uuid::nil(), 500);
    let end = SnapshotEnd::decode(&records.pop().unwrap().1).unwrap();
    let parts = records
        .iter()
        .map(|it| SnapshotPart::decode(&it.1).unwrap());
    let joined = Snapshot::join(
        BTreeMap::from_iter(parts.map(|it| (it.index, it.text))),
        &end,
    )?;
    let again = Fold::restore(joined.clone())?.snapshot();
    let [joined, again] = [joined, again].map(|mut snapshot| {
        // Their ids are random, so none begins again after its end, as one can here.
        snapshot.lifts.clear();
        serde_json::to_string(&snapshot).unwrap()
    });
    assert_eq!(again, joined);
    Ok(())
}

/// The state in the file of `state export`, which can be written and read again.
fn backup(bytes: &[u8]) -> Option<Fold> {
    let backup = Backup::read(bytes)
        .inspect_err(|it| assert_printable(it))
        .ok()?;
    let again = Backup::read(&backup.encode().value).unwrap();
    assert_eq!(again.records.len(), backup.records.len());
    let fold = Fold::restore(again.snapshot).ok()?;
    for copy in backup.snapshot.replaceable.iter().chain(&backup.records) {
        let _ = fold.apply(copy.offset, &record_of(copy));
    }
    fold.snapshot();
    Some(fold)
}

/// The file of `baselines export`, which is written the same after it has been read.
fn baselines_file(bytes: &[u8]) -> bool {
    let read = BaselinesFile::decode(bytes).inspect_err(|it| assert_printable(&it.to_string()));
    let Ok(file) = read else { return false };
    let written = file.encode();
    assert_eq!(
        BaselinesFile::decode(written.as_bytes()).unwrap().encode(),
        written
    );
    baselines_in(&file).inspect(describe_changes).is_ok() && policies_in(&file).is_ok()
}

fn describe_changes(baselines: &Baselines) {
    let gate = Gate::default();
    for change in baselines.pending_changes() {
        let lines = gate.describe(&baselines.of(&change.topic), change);
        lines.iter().for_each(|line| assert_printable(line));
    }
}
