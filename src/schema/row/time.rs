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
    pub fn date(self) -> Option<NaiveDate> {
        // Dividing 128 bits is slow, and 64 hold three centuries either way.
        let days = match i64::try_from(self.nanos) {
            Ok(nanos) => nanos.div_euclid(DAY as i64).into(),
            Err(_) => self.nanos.div_euclid(DAY),
        };
        NaiveDate::from_epoch_days(days.try_into().ok()?)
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
        let rest = &mut unsigned.unwrap_or(text).as_bytes();
        let (whole, parts @ 2..) = seconds(rest)? else {
            return None;
        };
        let (fraction, digits) = match eat(rest, b'.') {
            true if rest.first().is_some_and(u8::is_ascii_digit) => number(rest)?,
            _ => (0, 0),
        };
        if digits > 9 || digits > 0 && parts < 3 {
            return None;
        }
        let offset_seconds = match rest.split_off_first() {
            None => None,
            Some(b'Z' | b'z') => Some(0),
            Some(sign @ (b'+' | b'-')) => {
                let offset = Some(seconds(rest)?.0).filter(|it| *it < 86_400)? as i32;
                Some(if *sign == b'-' { -offset } else { offset })
            }
            Some(_) => return None,
        };
        let nanos = whole * SECOND + i128::from(fraction * 10u64.pow(9 - digits as u32));
        rest.is_empty().then_some(Self {
            nanos: if unsigned.is_some() { -nanos } else { nanos },
            offset_seconds,
            digits: digits as u8,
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
        let part = |text: &str| number(&mut text.as_bytes()).filter(|it| it.1 == text.len());
        let [year, month, day] = [&text[..4], &text[5..7], &text[8..]].map(part);
        return NaiveDate::from_ymd_opt(year?.0 as i32, month?.0 as u32, day?.0 as u32);
    }
    let date = text.parse::<NaiveDate>().ok();
    date.filter(|date| date.to_string() == text)
}

fn eat(rest: &mut &[u8], byte: u8) -> bool {
    rest.first() == Some(&byte) && rest.split_off_first().is_some()
}

/// The digits that come next, and how many they are.
fn number(rest: &mut &[u8]) -> Option<(u64, usize)> {
    let (mut value, mut length) = (0u64, 0);
    while let Some(digit @ b'0'..=b'9') = rest.get(length) {
        value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
        length += 1;
    }
    *rest = &rest[length..];
    (length > 0).then_some((value, length))
}

/// Of hours, and then minutes and seconds if there are any; and how many of the three there are.
fn seconds(rest: &mut &[u8]) -> Option<(i128, usize)> {
    let (mut seconds, mut parts) = (i128::from(number(rest)?.0) * 3600, 1);
    while parts < 3 && eat(rest, b':') {
        let (sixtieths, _) = number(rest).filter(|(it, length)| *length == 2 && *it < 60)?;
        seconds += i128::from(sixtieths * if parts == 1 { 60 } else { 1 });
        parts += 1;
    }
    Some((seconds, parts))
}
