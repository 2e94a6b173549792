//! Times and timestamps, and their text in ISO 8601.
//!
//! A time may be negative or beyond 24 hours, as MySQL's `TIME` and any interval can be.

use std::fmt::Write;

use chrono::NaiveDate;

pub const MICRO: i128 = 1_000;
pub const MILLI: i128 = 1_000_000;
pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;

#[derive(Copy, Clone, Debug)]
pub struct Moment {
    /// On the local clock: since midnight for a time, and since 1970 for a timestamp.
    pub nanos: i128,
    /// How far that clock is ahead of UTC. With none, the moment compares as UTC.
    pub offset_seconds: Option<i32>,
    /// The fewest digits that its text has after the second.
    pub digits: u8,
}

impl Moment {
    pub fn new(nanos: i128, is_utc: bool) -> Self {
        Self {
            nanos,
            offset_seconds: is_utc.then_some(0),
            digits: 0,
        }
    }

    pub fn utc_nanos(self) -> i128 {
        self.nanos - i128::from(self.offset_seconds.unwrap_or(0)) * SECOND
    }

    /// A time of day in another zone can fall on the day before or after.
    pub(super) fn utc_time_nanos(self) -> i128 {
        match self.offset_seconds {
            None | Some(0) => self.nanos,
            Some(_) => self.utc_nanos().rem_euclid(DAY),
        }
    }

    /// `None` beyond the calendar's 262,000 years.
    pub(super) fn date(self) -> Option<NaiveDate> {
        NaiveDate::from_epoch_days(self.nanos.div_euclid(DAY).try_into().ok()?)
    }

    pub fn time_text(self) -> String {
        let sign = if self.nanos < 0 { "-" } else { "" };
        let (seconds, fraction) = (self.nanos.abs() / SECOND, self.nanos.abs() % SECOND);
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        let mut text = format!("{sign}{hours:02}:{minutes:02}:{:02}", seconds % 60);
        let fraction = format!("{fraction:09}");
        let needed = fraction.trim_end_matches('0').len();
        if let digits @ 1.. = needed.max(self.digits.min(9).into()) {
            let _ = write!(text, ".{}", &fraction[..digits]);
        }
        match self.offset_seconds {
            None => {}
            Some(0) => text.push('Z'),
            Some(offset) => {
                let clock = Self::new(i128::from(offset.unsigned_abs()) * SECOND, false);
                let clock = clock.time_text();
                text.push(if offset < 0 { '-' } else { '+' });
                text += clock.strip_suffix(":00").unwrap_or(&clock);
            }
        }
        text
    }

    pub(super) fn timestamp_text(self) -> String {
        let Some(date) = self.date() else {
            return format!("{} ns from 1970", self.utc_nanos());
        };
        let nanos = self.nanos.rem_euclid(DAY);
        format!("{date}T{}", Self { nanos, ..self }.time_text())
    }

    /// Reads `10:15`, `-838:59:59`, `10:15:30.25Z` or `10:15:30+02:00`.
    pub fn parse_time(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-');
        let text = unsigned.unwrap_or(text);
        let (clock, zone) = text.split_at(text.find(['Z', 'z', '+', '-']).unwrap_or(text.len()));
        let (clock, fraction) = clock.split_once('.').unwrap_or((clock, ""));
        let fraction_nanos = match (fraction.len(), clock.matches(':').count()) {
            (0, 1 | 2) => 0,
            (digits @ 1..=9, 2) => number(fraction)? * 10i128.pow(9 - digits as u32),
            _ => return None,
        };
        let offset_seconds = match zone.split_at_checked(1) {
            None => None,
            Some(("Z" | "z", "")) => Some(0),
            Some((sign @ ("+" | "-"), offset)) => {
                let offset = seconds(offset).filter(|it| *it < 86_400)? as i32;
                Some(if sign == "-" { -offset } else { offset })
            }
            Some(_) => return None,
        };
        let nanos = seconds(clock)? * SECOND + fraction_nanos;
        Some(Self {
            nanos: if unsigned.is_some() { -nanos } else { nanos },
            offset_seconds,
            digits: fraction.len() as u8,
        })
    }

    /// Reads a date and a time of day, with a `T` or a space between them.
    pub(super) fn parse_timestamp(text: &str) -> Option<Self> {
        let (date, time) = text.split_once(['T', 't', ' '])?;
        let time = Self::parse_time(time).filter(|time| (0..DAY).contains(&time.nanos))?;
        Some(Self {
            nanos: i128::from(parse_date(date)?.to_epoch_days()) * DAY + time.nanos,
            ..time
        })
    }
}

/// Only as it would be written, so that `01-02-03` is never taken for the year 1.
pub fn parse_date(text: &str) -> Option<NaiveDate> {
    if let [_, _, _, _, b'-', _, _, b'-', _, _] = text.as_bytes() {
        let [year, month, day] = [&text[..4], &text[5..7], &text[8..]].map(number);
        return NaiveDate::from_ymd_opt(year? as i32, month? as u32, day? as u32);
    }
    let date = text.parse::<NaiveDate>().ok();
    date.filter(|date| date.to_string() == text)
}

fn number(digits: &str) -> Option<i128> {
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit());
    digits
        .parse::<u64>()
        .ok()
        .filter(|_| is_plain)
        .map(Into::into)
}

/// Of hours, and then minutes and seconds if there are any.
fn seconds(clock: &str) -> Option<i128> {
    let mut parts = clock.splitn(3, ':');
    let hours = number(parts.next()?)?;
    let mut sixtieths = || match parts.next() {
        Some(part) => number(part).filter(|it| part.len() == 2 && *it < 60),
        None => Some(0),
    };
    Some(hours * 3600 + sixtieths()? * 60 + sixtieths()?)
}
