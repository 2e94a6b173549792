//! A row's key: a hash of what its values mean, and the values in a form that can wait in a file.

use bytes::{Buf, BufMut};
use chrono::NaiveDate;
use xxhash_rust::xxh3::xxh3_128;

use crate::cdc::Codec;
use crate::schema::{Datum, Moment};

/// Where one field of a key comes from.
#[derive(Clone)]
pub enum KeyPart {
    Column(String, Box<Codec>),
    /// What a router adds to the keys of one shard.
    Constant(Datum),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Key {
    pub hash: u128,
    /// Empty for a row of a table that has no key.
    pub packed: Vec<u8>,
}

impl Key {
    pub fn of(values: &[Datum]) -> Self {
        let mut packed = Vec::with_capacity(64);
        values.iter().for_each(|it| it.write_canonical(&mut packed));
        let hash = xxh3_128(&packed);
        packed.clear();
        values.iter().for_each(|it| pack(it, &mut packed));
        Self { hash, packed }
    }

    /// An array or a struct comes back as JSON, which serves to show it.
    pub fn values(&self) -> Vec<Datum> {
        let mut rest = &self.packed[..];
        std::iter::from_fn(|| unpack(&mut rest)).collect()
    }

    /// Sorts keys for a person.
    pub fn sort_key(&self) -> Vec<(i128, String)> {
        let order = |value| match value {
            Datum::Integer(number) => (number, String::new()),
            other => (0, other.to_json().to_string()),
        };
        self.values().into_iter().map(order).collect()
    }
}

fn pack(value: &Datum, out: &mut Vec<u8>) {
    let mut put = |tag: u8, bytes: &[u8]| {
        out.put_u8(tag);
        out.put_u32(bytes.len() as u32);
        out.put_slice(bytes);
    };
    let moment = |at: &Moment| {
        let offset = at.offset_seconds.unwrap_or(i32::MIN);
        [&at.nanos.to_be_bytes()[..], &offset.to_be_bytes()].concat()
    };
    match value {
        Datum::Null => put(b'0', &[]),
        Datum::Boolean(value) => put(b'!', &[u8::from(*value)]),
        Datum::Integer(number) => put(b'i', itoa::Buffer::new().format(*number).as_bytes()),
        Datum::Decimal(number) => put(b'n', number.to_string().as_bytes()),
        Datum::Float(number) => put(b'f', &number.to_be_bytes()),
        Datum::Double(number) => put(b'F', &number.to_be_bytes()),
        Datum::Text(text) => put(b's', text.as_bytes()),
        Datum::Bytes(bytes) => put(b'b', bytes),
        Datum::Date(date) => put(b'd', &date.to_epoch_days().to_be_bytes()),
        Datum::Time(at) => put(b't', &moment(at)),
        Datum::Timestamp(at) => put(b'T', &moment(at)),
        other => put(b'j', other.to_json().to_string().as_bytes()),
    }
}

fn unpack(rest: &mut &[u8]) -> Option<Datum> {
    let (tag, length) = (rest.try_get_u8().ok()?, rest.try_get_u32().ok()?);
    let mut bytes = rest.split_off(..length as usize)?;
    let text = str::from_utf8(bytes).ok();
    let moment = |mut bytes: &[u8]| {
        Some(Moment {
            nanos: bytes.try_get_i128().ok()?,
            offset_seconds: Some(bytes.try_get_i32().ok()?).filter(|it| *it != i32::MIN),
            digits: 0,
        })
    };
    Some(match tag {
        b'!' => Datum::Boolean(bytes == [1]),
        b'i' => Datum::Integer(text?.parse().ok()?),
        b'n' => Datum::Decimal(text?.parse().ok()?),
        b'f' => Datum::Float(bytes.try_get_f32().ok()?),
        b'F' => Datum::Double(bytes.try_get_f64().ok()?),
        b's' => Datum::Text(text?.into()),
        b'b' => Datum::Bytes(bytes.into()),
        b'd' => Datum::Date(NaiveDate::from_epoch_days(bytes.try_get_i32().ok()?)?),
        b't' => Datum::Time(moment(bytes)?),
        b'T' => Datum::Timestamp(moment(bytes)?),
        b'j' => Datum::Json(text?.into()),
        _ => Datum::Null,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_its_values_back() {
        let values = [
            Datum::Null,
            Datum::Boolean(true),
            Datum::Integer(i128::MIN),
            Datum::Decimal("-12.30".parse().unwrap()),
            Datum::Float(0.1),
            Datum::Double(-1e300),
            Datum::Text("it's \0 é".into()),
            Datum::Bytes(vec![0, 255]),
            Datum::Date(NaiveDate::MIN),
            Datum::Time(Moment::new(-5, false)),
            Datum::Timestamp(Moment::new(1 << 70, true)),
        ];
        assert_eq!(Key::of(&values).values(), values);
    }

    #[test]
    fn keys_are_the_same_if_their_meanings_are() {
        let hash = |values: &[&str]| {
            Key::of(&Vec::from_iter(
                values.iter().map(|it| Datum::Text((*it).into())),
            ))
            .hash
        };
        assert_ne!(hash(&["ab", "c"]), hash(&["a", "bc"]));
        assert_ne!(hash(&["a"]), hash(&["A"]));
        let seven = Datum::Decimal("7.00".parse().unwrap());
        assert_eq!(Key::of(&[seven]).hash, Key::of(&[Datum::Integer(7)]).hash);
    }
}
