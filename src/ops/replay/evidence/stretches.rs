//! Cuts a pass's letters into stretches, each of which is committed before the next begins.
//!
//! Within a stretch, partitions are written in any order. So a stretch ends where the order between
//! partitions matters: at a truncate, where a row goes on to another partition, and where a table's
//! key gets other fields.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::event::{KeyHash, Order, Placed};
use super::events::Events;

/// The number of each letter's stretch. A truncate has one to itself.
pub fn stretches(letters: &[Placed], events: &Events) -> Vec<usize> {
    let mut numbers = vec![0; letters.len()];
    if (letters.iter()).all(|it| it.event.key.is_none() && !it.event.is_truncate()) {
        return numbers;
    }
    let mut rows = HashMap::<KeyHash, Vec<&Placed>>::new();
    let (mut last_fields, mut seen_fields) = (HashMap::new(), HashSet::new());
    let (mut number, mut follows_truncate) = (0, false);
    for index in in_source_order(letters) {
        let letter = &letters[index];
        let (key, table) = (letter.event.key.as_ref(), letter.event.table());
        let is_truncate = letter.event.is_truncate();
        let has_new_fields = letter.event.has_value && !is_truncate && {
            let fields = key.map(|key| &key.fields);
            // Events that name no table may be those of several, taking turns.
            let counts = table.is_some() || seen_fields.insert(fields);
            let last = last_fields.insert(table, fields);
            counts && last.is_some_and(|last| last != fields)
        };
        let mut row = key
            .and_then(|key| rows.get(&key.values))
            .into_iter()
            .flatten();
        let has_moved = row.any(|earlier| events.is_same_row_elsewhere(earlier, letter));
        if is_truncate || follows_truncate || has_new_fields || has_moved {
            number += 1;
            rows = HashMap::new();
        }
        (numbers[index], follows_truncate) = (number, is_truncate);
        if let Some(key) = key {
            let row = rows.entry(key.values).or_default();
            if !row.iter().any(|earlier| earlier.is_same_row_here(letter)) {
                row.push(letter);
            }
        }
    }
    numbers
}

/// The letters' indexes, with each partition's in order of rank, and partitions merged as their
/// events happened, as far as that can be told.
fn in_source_order(letters: &[Placed]) -> impl Iterator<Item = usize> {
    let mut by_partition = BTreeMap::<i32, Vec<usize>>::new();
    for (index, letter) in letters.iter().enumerate() {
        by_partition
            .entry(letter.partition)
            .or_default()
            .push(index);
    }
    let mut stacks: Vec<_> = by_partition.into_values().collect();
    for stack in &mut stacks {
        stack.sort_by_key(|index| std::cmp::Reverse(letters[*index].rank));
    }
    let goes_first = |one: usize, other: usize| {
        let (ours, theirs) = (&letters[one].event, &letters[other].event);
        match ours.order(theirs) {
            Order::Before | Order::SeemsBefore => true,
            Order::After | Order::SeemsAfter => false,
            // A tombstone follows its delete at once, and a truncate that goes too late only writes
            // more again.
            _ => {
                (ours.has_value, ours.is_truncate(), one)
                    < (theirs.has_value, theirs.is_truncate(), other)
            }
        }
    };
    std::iter::from_fn(move || {
        let heads = stacks.iter_mut().filter_map(|it| Some((*it.last()?, it)));
        let first = heads.reduce(|best, next| match goes_first(next.0, best.0) {
            true => next,
            false => best,
        });
        first?.1.pop()
    })
}
