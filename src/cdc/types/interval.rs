//! PostgreSQL's intervals, and the lengths of time of the `structured` mode.

use crate::schema::time::{MICRO, SECOND};
use crate::schema::{Datum, Moment};

const HOUR: i128 = 3600 * SECOND;
const MINUTE: i128 = 60 * SECOND;
/// Debezium's month is a twelfth of 365.25 days.
const MONTH_SECONDS: i128 = 2_629_800;

#[derive(Clone, Copy, Default)]
struct Interval {
    months: i128,
    days: i128,
    nanos: i128,
}

impl Interval {
    fn of(value: &Datum) -> Option<Self> {
        let of_nanos = |nanos| Self {
            nanos,
            ..Self::default()
        };
        let part = |name| match value.field(name)? {
            Datum::Integer(number) => i64::try_from(*number).ok().map(i128::from),
            _ => None,
        };
        match value {
            Datum::Text(text) => Self::parse(text),
            Datum::Time(time) => Some(of_nanos(time.nanos)),
            Datum::Integer(micros) => {
                Some(of_nanos(i128::from(i64::try_from(*micros).ok()?) * MICRO))
            }
            _ => Some(Self {
                months: part("years")? * 12 + part("months")?,
                days: part("days")?,
                nanos: part("hours")? * HOUR
                    + part("minutes")? * MINUTE
                    + part("seconds")? * SECOND
                    + part("nanos")?,
            }),
        }
    }

    /// Reads ISO 8601, as in `P1Y-2M3DT4H5M-6.5S`.
    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('P')?;
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        let mut interval = Self::default();
        let whole = |digits: &str| digits.parse::<i64>().ok().map(i128::from);
        for (text, is_time) in [(date, false), (time, true)] {
            for piece in text.split_inclusive(|it: char| it.is_ascii_uppercase()) {
                match (piece.split_at_checked(piece.len() - 1)?, is_time) {
                    ((count, "Y"), false) => interval.months += whole(count)? * 12,
                    ((count, "M"), false) => interval.months += whole(count)?,
                    ((count, "D"), false) => interval.days += whole(count)?,
                    ((count, "H"), true) => interval.nanos += whole(count)? * HOUR,
                    ((count, "M"), true) => interval.nanos += whole(count)? * MINUTE,
                    // Debezium passes the seconds through a double, and may write what that adds.
                    ((count, "S"), true) => {
                        let micros = (count.parse::<f64>().ok()? * 1e6).round() as i64;
                        interval.nanos += i128::from(micros) * MICRO;
                    }
                    _ => return None,
                }
            }
        }
        Some(interval)
    }
}

/// One text for each interval, which PostgreSQL also reads.
pub fn in_parts(value: &Datum) -> Option<Datum> {
    let Interval {
        months,
        days,
        nanos,
    } = Interval::of(value)?;
    let (years, months) = (months / 12, months % 12);
    let (hours, minutes) = (nanos / HOUR, nanos % HOUR / MINUTE);
    let seconds = (nanos % MINUTE) as f64 / 1e9;
    Some(Datum::Text(format!(
        "P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S"
    )))
}

pub fn is_interval(text: &str) -> bool {
    Interval::parse(text).is_some()
}

pub fn duration(value: &Datum) -> Option<Datum> {
    let Interval {
        months,
        days,
        nanos,
    } = Interval::of(value)?;
    let nanos = (months * MONTH_SECONDS + days * 86_400) * SECOND + nanos;
    Some(Datum::Time(Moment::new(nanos, false)))
}

/// Debezium adds an interval up in doubles and cuts the sum, which can take a microsecond off it.
pub fn as_debezium_counts(text: &str) -> Option<Datum> {
    let Interval {
        months,
        days,
        nanos,
    } = Interval::parse(text)?;
    let before_seconds = months * MONTH_SECONDS + days * 86_400 + nanos / MINUTE * 60;
    let (whole, micros) = (nanos % MINUTE / SECOND, nanos % SECOND / MICRO);
    let seconds = before_seconds as f64 + (whole as f64 + micros as f64 / 1e6);
    let micros = (seconds * 1e6) as i64;
    Some(Datum::Time(Moment::new(i128::from(micros) * MICRO, false)))
}

/// Of an interval that is only hours, minutes and seconds, as MySQL's `TIME` is.
pub fn nanos_of_clock(value: &Datum) -> Option<i128> {
    let interval = Interval::of(value).filter(|it| it.months == 0)?;
    Some(interval.days * 24 * HOUR + interval.nanos)
}
