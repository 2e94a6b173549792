//! Equality by meaning. Equality, `Hash` and the digest all come from one canonical form, so
//! they cannot disagree. The form is never stored, and may change.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};

use bigdecimal::ToPrimitive;
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Datum, Notation, decimal, read_json};
use crate::schema::json::Cursor;

impl Datum {
    /// The same for equal values, and in practice for no others.
    pub fn digest(&self) -> [u8; 32] {
        Sha256::digest(self.canonical()).into()
    }

    /// Much quicker than `digest`. Two values that differ share one by a chance of one in 2^64,
    /// unless someone has chosen them to.
    pub fn short_hash(&self) -> u64 {
        thread_local!(static FORM: RefCell<Vec<u8>> = RefCell::default());
        match self {
            Self::Text(text) => xxh3_64_with_seed(text.as_bytes(), b's'.into()),
            Self::Bytes(bytes) => xxh3_64_with_seed(bytes, b'b'.into()),
            Self::Json(text) => {
                let mut cursor = Cursor::new(text.as_bytes());
                let content = json_hash(&mut cursor, 0).filter(|_| cursor.peek().is_none());
                content.unwrap_or_else(|| xxh3_64_with_seed(text.as_bytes(), b'J'.into()))
            }
            _ => FORM.with_borrow_mut(|form| {
                form.clear();
                self.write_canonical(form);
                xxh3_64(form)
            }),
        }
    }

    fn canonical(&self) -> Vec<u8> {
        let mut form = Vec::with_capacity(64);
        self.write_canonical(&mut form);
        form
    }

    /// Appends bytes that are the same for equal values, and for no others.
    pub fn write_canonical(&self, form: &mut Vec<u8>) {
        match self {
            Self::Null => part(form, b'0', &[]),
            Self::Unavailable => part(form, b'?', &[]),
            Self::Boolean(value) => part(form, b'!', &[u8::from(*value)]),
            Self::Integer(number) => part(form, b'i', &number.to_be_bytes()),
            Self::Decimal(_) | Self::Float(_) | Self::Double(_) => self.write_number(form),
            Self::Text(text) => part(form, b's', text.as_bytes()),
            Self::Bytes(bytes) => part(form, b'b', bytes),
            Self::Date(date) => part(form, b'd', &date.to_epoch_days().to_be_bytes()),
            Self::Time(time) => part(form, b't', &time.utc_time_nanos().to_be_bytes()),
            Self::Timestamp(at) => part(form, b'T', &at.utc_nanos().to_be_bytes()),
            Self::Json(text) => match read_json(None, text.as_bytes(), Notation::Converter) {
                Ok(content) => part(form, b'j', &content.canonical()),
                Err(_) => part(form, b'J', text.as_bytes()),
            },
            Self::Array(items) => {
                part(form, b'[', &items.len().to_be_bytes());
                items.iter().for_each(|item| item.write_canonical(form));
            }
            Self::Map(entries) => {
                let keyed = entries.iter().map(|(key, value)| (key.canonical(), value));
                unordered(form, keyed.collect());
            }
            Self::Struct(fields) => {
                let keyed = fields.iter().map(|(name, value)| {
                    let mut key = Vec::with_capacity(name.len() + 9);
                    part(&mut key, b's', name.as_bytes());
                    (key, value)
                });
                unordered(form, keyed.collect());
            }
        }
    }

    fn write_number(&self, form: &mut Vec<u8>) {
        if let Some((digits, scale)) = self.as_short_decimal() {
            return write_short_decimal(form, digits, scale);
        }
        if let Some(whole) = decimal::as_integer(self) {
            return Self::Integer(whole).write_canonical(form);
        }
        match decimal::of(self) {
            Some(number) => {
                let shortest = Self::Decimal(number.normalized());
                match shortest.as_short_decimal() {
                    Some((digits, scale)) => write_short_decimal(form, digits, scale),
                    None => part(form, b'n', shortest.to_json().to_string().as_bytes()),
                }
            }
            // NaN equals NaN, as it does in a database.
            None => part(form, b'N', self.to_json().to_string().as_bytes()),
        }
    }

    /// The digits and the scale of a number that needs no arithmetic on big integers, as most do.
    fn as_short_decimal(&self) -> Option<(i64, i64)> {
        let text = match self {
            Self::Decimal(number) => {
                let (digits, scale) = number.as_bigint_and_scale();
                return Some((digits.to_i64()?, scale)).filter(|_| scale >= 0);
            }
            Self::Float(number) => format!("{number:?}"),
            Self::Double(number) => format!("{number:?}"),
            _ => return None,
        };
        decimal::parse_short(&text)
    }
}

/// Of a document's content, with no tree. `None` if it is broken or too deep.
fn json_hash(cursor: &mut Cursor<'_>, depth: usize) -> Option<u64> {
    const MAX_DEPTH: usize = 256;
    let mixed = |hash: u64, seed: u64| xxh3_64_with_seed(&hash.to_le_bytes(), seed);
    let mut hash = 0u64;
    let first = cursor.peek().filter(|_| depth <= MAX_DEPTH)?;
    match first {
        b'{' => cursor.members(|name, cursor| {
            let member = xxh3_64_with_seed(&name.bytes(), json_hash(cursor, depth + 1)?);
            hash = hash.wrapping_add(member);
            Some(())
        })?,
        b'[' => {
            let mut separator = b'[';
            while cursor.eat(separator) && (separator == b',' || cursor.peek()? != b']') {
                (hash, separator) = (mixed(json_hash(cursor, depth + 1)?, hash), b',');
            }
            cursor.expect(b']')?;
        }
        b'"' => hash = xxh3_64(&cursor.string()?.bytes()),
        b't' | b'f' | b'n' => drop(cursor.value()?),
        _ => {
            let text = str::from_utf8(cursor.value()?).ok()?;
            let number = text.parse().map(Datum::Integer);
            let number = number.or_else(|_| decimal::parse(text).map(Datum::Decimal));
            return Some(mixed(number.ok()?.short_hash(), 0));
        }
    }
    Some(mixed(hash, first.into()))
}

fn write_short_decimal(form: &mut Vec<u8>, mut digits: i64, mut scale: i64) {
    while digits != 0 && scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    if digits == 0 || scale == 0 {
        return Datum::Integer(digits.into()).write_canonical(form);
    }
    part(
        form,
        b'.',
        [digits, scale].map(i64::to_be_bytes).as_flattened(),
    );
}

fn part(form: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    form.push(tag);
    form.extend_from_slice(&(bytes.len() as u64).to_be_bytes());
    form.extend_from_slice(bytes);
}

fn unordered(form: &mut Vec<u8>, mut entries: Vec<(Vec<u8>, &Datum)>) {
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    part(form, b'{', &entries.len().to_be_bytes());
    for (key, value) in entries {
        form.extend_from_slice(&key);
        value.write_canonical(form);
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Self) -> bool {
        self.canonical() == other.canonical()
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.canonical());
    }
}

/// Which row a record's key names.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct KeyIdentity {
    /// Sorted. Empty unless the key is a struct.
    pub fields: Vec<String>,
    /// The [`Datum::kind`] of each field, or of the key if it has none. `unread` for raw bytes.
    pub kinds: Vec<&'static str>,
    /// The same for keys of the same meaning.
    pub hash: [u8; 32],
}

impl KeyIdentity {
    pub fn of(key: &Datum) -> Self {
        let (fields, kinds) = match key {
            Datum::Struct(fields) => {
                let mut fields: Vec<_> = (fields.iter())
                    .map(|(name, value)| (name.clone(), value.kind()))
                    .collect();
                fields.sort_unstable();
                fields.into_iter().unzip()
            }
            _ => (Vec::new(), vec![key.kind()]),
        };
        Self {
            fields,
            kinds,
            hash: key.digest(),
        }
    }

    /// For a key in no format that can be read.
    pub fn of_bytes(key: &[u8]) -> Self {
        let mut form = Vec::with_capacity(key.len() + 9);
        part(&mut form, b'u', key);
        Self {
            fields: Vec::new(),
            kinds: vec!["unread"],
            hash: Sha256::digest(form).into(),
        }
    }

    /// Whether different hashes prove different rows. Once a key has other fields, or 7 has become
    /// "7", one row can have both.
    pub fn is_comparable_with(&self, other: &Self) -> bool {
        let mut kinds = self.kinds.iter().zip(&other.kinds);
        self.fields == other.fields && kinds.all(|(a, b)| a == b || *a == "null" || *b == "null")
    }
}
