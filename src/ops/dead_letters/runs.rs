//! Runs of offsets or serials, each with a value.

use std::collections::BTreeMap;

use crate::format::state::mark::Run;

/// By each run's last number, its first and its value. No two overlap.
pub struct Runs<T>(BTreeMap<i64, (i64, T)>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Runs<T> {
    pub fn get(&self, number: i64) -> Option<&T> {
        let (_, (first, value)) = self.0.range(number..).next()?;
        (*first <= number).then_some(value)
    }

    /// Earlier runs keep the numbers that this one does not cover.
    pub fn insert(&mut self, (first, last): Run, value: T) {
        if first > last {
            return;
        }
        while let Some((&end, (start, earlier))) = self.0.range(first..).next()
            && *start <= last
        {
            let (start, earlier) = (*start, earlier.clone());
            self.0.remove(&end);
            if start < first {
                self.0.insert(first - 1, (start, earlier.clone()));
            }
            if end > last {
                self.0.insert(end, (last + 1, earlier));
            }
        }
        self.0.insert(last, (first, value));
    }
}

/// The same numbers in as few runs as can be.
pub fn joined(runs: impl Iterator<Item = Run>) -> Vec<Run> {
    let mut runs = Vec::from_iter(runs);
    runs.sort_unstable();
    runs.dedup_by(|next, last| {
        let touches = next.0 <= last.1.saturating_add(1);
        if touches {
            last.1 = next.1.max(last.1);
        }
        touches
    });
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_in_a_row_make_one_run_and_a_waiting_one_parts_it() {
        let runs = [(5, 9), (3, 4), (12, 12), (12, 12), (13, 20)];
        assert_eq!(joined(runs.into_iter()), [(3, 9), (12, 20)]);
    }

    #[test]
    fn a_later_run_takes_only_the_numbers_that_it_covers() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut runs, mut expected) = (Runs::default(), [None; 24]);
            for value in 0..8 {
                let (first, last) = (random.i64(0..24), random.i64(0..24));
                runs.insert((first, last), value);
                (first..=last).for_each(|number| expected[number as usize] = Some(value));
            }
            let found = (0..24).map(|number| runs.get(number).copied());
            assert!(found.eq(expected), "seed {seed}");
        }
    }

    #[test]
    fn the_widest_run_overflows_nothing() {
        let mut runs = Runs::default();
        for value in 0..2 {
            runs.insert((i64::MIN, i64::MAX), value);
        }
        assert_eq!(runs.get(0), Some(&1));
    }
}
