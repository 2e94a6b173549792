//! Dates, times and timestamps, as SQL gives them and under each `time.precision.mode`.

use chrono::{Datelike, NaiveDate};

use super::interval;
use crate::schema::time::{DAY, MICRO, MILLI, SECOND};
use crate::schema::{Datum, Moment};

/// The Gregorian calendar repeats after 400 years.
const CYCLE_DAYS: i128 = 146_097;

// What Debezium writes for PostgreSQL's infinities. It differs by version, and no column holds it.
const INFINITE_DAYS: [(i128, bool); 3] = [
    (2_146_033_979, true),
    (-2_147_472_692, true),
    (-2_147_472_691, false),
];
/// In whichever unit the column has.
const INFINITE_COUNTS: [(i128, bool); 4] = [
    (9_223_372_036_825_200_000, true),
    (-9_223_372_036_832_400_000, false),
    (i64::MAX as i128, true),
    (i64::MIN as i128, false),
];
/// Those counts, as they are once something has read them as a time.
const INFINITE_NANOS: [(i128, bool); 6] = [
    (INFINITE_COUNTS[0].0 * MILLI, true),
    (INFINITE_COUNTS[1].0 * MILLI, false),
    (INFINITE_COUNTS[0].0 * MICRO, true),
    (INFINITE_COUNTS[1].0 * MICRO, false),
    INFINITE_COUNTS[2],
    INFINITE_COUNTS[3],
];

/// What stands for a date of MySQL's whose month or day is zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ZeroDate {
    Impossible,
    Kept,
    Null,
    Epoch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Temporal {
    /// Of a bare number, in nanoseconds.
    pub unit: i128,
    pub is_cut_to_millis: bool,
    pub is_zoned: bool,
    pub zero_date: ZeroDate,
    /// MySQL's `TIMESTAMP`, whose zero is null in a snapshot and the epoch in the binlog.
    pub epoch_is_zero: bool,
}

/// A date or a timestamp.
#[derive(Clone, Copy)]
enum When {
    /// Nanoseconds since 1970, in UTC.
    At(i128),
    Infinite {
        is_future: bool,
    },
    /// The year, month and day of a date that no calendar has, and the time of day.
    Invalid([i128; 3], i128),
}

impl Temporal {
    pub fn exact(is_zoned: bool, zero_date: ZeroDate) -> Self {
        Self {
            unit: MICRO,
            is_cut_to_millis: false,
            is_zoned,
            zero_date,
            epoch_is_zero: false,
        }
    }

    pub fn keeps_apart(self, own: Self) -> bool {
        let has_zero_dates = own.zero_date != ZeroDate::Impossible || self.epoch_is_zero;
        match self.zero_date {
            ZeroDate::Null => !has_zero_dates,
            ZeroDate::Epoch => own.zero_date == ZeroDate::Impossible,
            ZeroDate::Impossible | ZeroDate::Kept => true,
        }
    }

    pub fn may_be_zero_date(self, value: &Datum) -> bool {
        // A `TIMESTAMP` has only one zero, and no epoch beside it.
        self.zero_date == ZeroDate::Epoch
            && !self.epoch_is_zero
            && matches!(When::of(value), Some(When::At(0)))
    }

    pub fn date(self, value: &Datum) -> Option<Datum> {
        let when = match value {
            Datum::Date(_) => return None,
            Datum::Integer(days) => When::At(days.checked_mul(DAY)?),
            _ => When::of(value)?,
        };
        match when {
            When::At(nanos) if nanos % DAY != 0 => None,
            When::At(nanos) => Some(match infinite(&INFINITE_DAYS, nanos / DAY) {
                Some(when) => when.text(),
                None => date_of(nanos / DAY),
            }),
            When::Invalid(..) => self.zero(when, date_of(0)),
            When::Infinite { .. } => Some(when.text()),
        }
    }

    pub fn timestamp(self, value: &Datum) -> Option<Datum> {
        let at = |nanos| Datum::Timestamp(Moment::new(self.cut(nanos), self.is_zoned));
        let when = match value {
            Datum::Integer(count) => {
                infinite(&INFINITE_COUNTS, *count).or(count.checked_mul(self.unit).map(When::At))?
            }
            _ => When::of(value)?,
        };
        let when = match when {
            When::At(0) if self.epoch_is_zero => When::Invalid([0; 3], 0),
            When::At(nanos) => infinite(&INFINITE_NANOS, nanos).unwrap_or(when),
            _ => when,
        };
        match when {
            When::At(nanos) => Some(at(nanos)),
            When::Invalid(..) => self.zero(when, at(0)),
            When::Infinite { .. } => Some(when.text()),
        }
    }

    pub fn time(self, value: &Datum) -> Option<Datum> {
        let nanos = match value {
            Datum::Integer(count) => count.checked_mul(self.unit)?,
            _ => match clock(value) {
                Some(time) => time.utc_nanos(),
                None => interval::nanos_of_clock(value)?,
            },
        };
        Some(Datum::Time(Moment::new(self.cut(nanos), false)))
    }

    fn cut(self, nanos: i128) -> i128 {
        match self.is_cut_to_millis {
            true => nanos - nanos.rem_euclid(MILLI),
            false => nanos,
        }
    }

    fn zero(self, invalid: When, epoch: Datum) -> Option<Datum> {
        let is_zero = matches!(invalid, When::Invalid([_, 0, _] | [_, _, 0], _));
        Some(match self.zero_date {
            ZeroDate::Null if is_zero => Datum::Null,
            ZeroDate::Epoch if is_zero => epoch,
            _ => invalid.text(),
        })
    }
}

fn infinite(sentinels: &[(i128, bool)], number: i128) -> Option<When> {
    let found = sentinels.iter().find(|it| it.0 == number);
    found.map(|it| When::Infinite { is_future: it.1 })
}

impl When {
    fn of(value: &Datum) -> Option<Self> {
        match value {
            Datum::Timestamp(at) => Some(Self::At(at.utc_nanos())),
            Datum::Date(date) => Some(Self::At(i128::from(date.to_epoch_days()) * DAY)),
            Datum::Text(text) => Self::parse(text),
            Datum::Struct(_) => match value.field("specialValue") {
                Some(Datum::Text(special)) if !special.is_empty() => Self::parse(special),
                _ => {
                    let [year, month, day] = ["year", "month", "day"].map(|it| part(value, it));
                    let time = clock(value).map_or(0, Moment::utc_nanos);
                    Some(Self::on([year?, month?, day?], time))
                }
            },
            _ => None,
        }
    }

    /// Reads ISO 8601 and both databases' text, with or without a time of day.
    fn parse(text: &str) -> Option<Self> {
        match text {
            "infinity" | "POSITIVE_INFINITY" => return Some(Self::Infinite { is_future: true }),
            "-infinity" | "NEGATIVE_INFINITY" => return Some(Self::Infinite { is_future: false }),
            _ => {}
        }
        let before_christ = text.strip_suffix(" BC");
        let text = before_christ.unwrap_or(text);
        let (date, time) = match text.split_once(['T', ' ']) {
            Some((date, time)) => (date, Moment::parse_time(time)?.utc_nanos()),
            None => (text.strip_suffix('Z').unwrap_or(text), 0),
        };
        let (year, rest) =
            date.split_at_checked(date.len().checked_sub(6).filter(|it| *it >= 4)?)?;
        let two_digits = |[tens, ones]: [u8; 2]| {
            let digit = |it: u8| char::from(it).to_digit(10);
            Some(i128::from(digit(tens)? * 10 + digit(ones)?))
        };
        let [b'-', m1, m2, b'-', d1, d2] = *rest.as_bytes() else {
            return None;
        };
        let year = i128::from(year.parse::<i32>().ok()?);
        let year = before_christ.map_or(year, |_| 1 - year);
        Some(Self::on(
            [year, two_digits([m1, m2])?, two_digits([d1, d2])?],
            time,
        ))
    }

    /// PostgreSQL has later dates than the calendar library does.
    fn on(date @ [year, month, day]: [i128; 3], time: i128) -> Self {
        let (year, cycles) = ((year as i64).rem_euclid(400), (year as i64).div_euclid(400));
        match NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32) {
            Some(date) => {
                let days = i128::from(date.to_epoch_days()) + i128::from(cycles) * CYCLE_DAYS;
                Self::At(days * DAY + time)
            }
            None => Self::Invalid(date, time),
        }
    }

    /// As PostgreSQL and MySQL read it. With no `zone`, a midnight is only its date.
    fn sql(self, zone: &str) -> String {
        let ([year, month, day], time) = match self {
            Self::Infinite { is_future: true } => return "infinity".into(),
            Self::Infinite { is_future: false } => return "-infinity".into(),
            Self::Invalid(date, time) => (date, time),
            Self::At(nanos) => {
                let days = nanos.div_euclid(DAY);
                let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32);
                let date = date.unwrap_or_default();
                let year = i128::from(date.year()) + days.div_euclid(CYCLE_DAYS) * 400;
                (
                    [year, date.month().into(), date.day().into()],
                    nanos.rem_euclid(DAY),
                )
            }
        };
        let (year, era) = match self {
            Self::At(_) if year < 1 => (1 - year, " BC"),
            _ => (year, ""),
        };
        let time = match (time, zone) {
            (0, "") => String::new(),
            _ => format!(" {}", Moment::new(time, false).time_text()),
        };
        format!("{year:04}-{month:02}-{day:02}{time}{zone}{era}")
    }

    fn text(self) -> Datum {
        Datum::Text(self.sql(""))
    }
}

fn date_of(days: i128) -> Datum {
    let date = days.try_into().ok().and_then(NaiveDate::from_epoch_days);
    date.map_or_else(|| When::At(days * DAY).text(), Datum::Date)
}

/// A member of one of the `structured` mode's structs.
fn part(value: &Datum, name: &str) -> Option<i128> {
    match value.field(name)? {
        Datum::Integer(number) => i32::try_from(*number).ok().map(Into::into),
        _ => None,
    }
}

/// A time of day. A sink may keep one in a timestamp, on a day that means nothing.
fn clock(value: &Datum) -> Option<Moment> {
    match value {
        Datum::Time(time) => Some(*time),
        Datum::Text(text) => Moment::parse_time(text),
        Datum::Timestamp(at) => Some(Moment::new(at.utc_nanos().rem_euclid(DAY), false)),
        _ => {
            let [hour, minute, second, nanos, offset] =
                ["hour", "minute", "second", "nanos", "offsetSeconds"].map(|it| part(value, it));
            Some(Moment {
                nanos: ((hour? * 60 + minute?) * 60 + second?) * SECOND + nanos?,
                offset_seconds: offset.map(|it| it as i32),
                digits: 0,
            })
        }
    }
}

pub fn zoned_time(value: &Datum, keeps_offset: bool) -> Option<Datum> {
    let time = clock(value)?;
    let time = Moment {
        offset_seconds: time.offset_seconds.or(Some(0)),
        digits: 0,
        ..time
    };
    // Times compare in UTC, so only text keeps their offsets apart.
    Some(match keeps_offset {
        true => Datum::Text(time.time_text()),
        false => Datum::Time(time),
    })
}

pub fn read_date(text: &str) -> Option<Datum> {
    Some(match When::parse(text)? {
        When::At(nanos) => date_of(nanos / DAY),
        other => other.text(),
    })
}

pub fn read_time(text: &str) -> Option<Datum> {
    Moment::parse_time(text).map(Datum::Time)
}

pub fn read_timestamp(text: &str) -> Option<Datum> {
    Some(match When::parse(text)? {
        When::At(nanos) => Datum::Timestamp(Moment::new(nanos, false)),
        other => other.text(),
    })
}

/// A `tstzrange` as a session in UTC prints it.
pub fn range_in_utc(range: &str) -> Option<String> {
    let pieces = range
        .split('"')
        .enumerate()
        .map(|(at, piece)| match at % 2 {
            0 => Some(piece.to_owned()),
            _ => Some(When::parse(piece)?.sql("+00")),
        });
    Some(pieces.collect::<Option<Vec<_>>>()?.join("\""))
}

/// A date or a timestamp in PostgreSQL's words, if it has that value.
pub fn postgres_text(value: &Datum, zone: &str) -> Option<String> {
    const FIRST_DAY: i128 = -2_440_588;
    let last_day = match value {
        Datum::Timestamp(_) => 106_762_939,
        _ => 2_145_042_905,
    };
    match When::of(value)? {
        When::At(nanos) if nanos % MICRO != 0 => None,
        When::At(nanos) if !(FIRST_DAY..=last_day).contains(&nanos.div_euclid(DAY)) => None,
        When::Invalid(..) => None,
        when => Some(when.sql(zone)),
    }
}

/// A `DATE` or a `DATETIME` in MySQL's words, if it has that value.
pub fn mysql_text(value: &Datum) -> Option<String> {
    const DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;
    match When::of(value)? {
        when @ When::At(nanos) if nanos % MICRO == 0 && DAYS.contains(&nanos.div_euclid(DAY)) => {
            Some(when.sql(""))
        }
        _ => None,
    }
}
