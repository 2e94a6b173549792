//! Kafka's primitive types, read with bounds checks and written without surprises.

use bytes::BufMut;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{0}")]
    Message(String),
}

/// A position in a message. `flexible` selects the compact encodings of KIP-482.
#[derive(Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    whole_len: usize,
    flexible: bool,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self {
            rest: bytes,
            whole_len: bytes.len(),
            flexible,
        }
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.whole_len - self.rest.len()
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], WireError> {
        match self.rest.split_off(..len) {
            Some(taken) => Ok(taken),
            None => Err(WireError::Truncated),
        }
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let taken = self.take(N)?;
        Ok(std::array::from_fn(|at| taken[at]))
    }

    #[inline(always)]
    pub fn u8(&mut self) -> Result<u8, WireError> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16, WireError> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, WireError> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, WireError> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline(always)]
    fn unsigned(&mut self) -> Result<u64, WireError> {
        let (mut value, mut shift) = (0, 0);
        while shift < 64 {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
        Err(WireError::Invalid("a varint is longer than ten bytes"))
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<i64, WireError> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A key, value or header inside a record: a varint length, negative for null.
    #[inline(always)]
    pub fn varbytes(&mut self) -> Result<Option<&'a [u8]>, WireError> {
        match usize::try_from(self.varint()?) {
            Ok(len) => self.take(len).map(Some),
            Err(_) => Ok(None),
        }
    }

    fn compact_len(&mut self) -> Result<Option<usize>, WireError> {
        let len = usize::try_from(self.unsigned()?).map_err(|_| WireError::Truncated)?;
        Ok(len.checked_sub(1))
    }

    /// The length of an array or of a byte string, with null as zero.
    pub fn len(&mut self) -> Result<usize, WireError> {
        let len = if self.flexible {
            self.compact_len()?
        } else {
            usize::try_from(self.i32()?).ok()
        };
        Ok(len.unwrap_or(0))
    }

    pub fn string(&mut self) -> Result<Option<&'a [u8]>, WireError> {
        let len = if self.flexible {
            self.compact_len()?
        } else {
            usize::try_from(self.i16()?).ok()
        };
        if len.is_some_and(|len| len > i16::MAX as usize) {
            return Err(WireError::Invalid("a string is longer than 32,767 bytes"));
        }
        len.map(|len| self.take(len)).transpose()
    }

    pub fn skip_tagged_fields(&mut self) -> Result<(), WireError> {
        if self.flexible {
            for _ in 0..self.unsigned()? {
                self.unsigned()?;
                let len = usize::try_from(self.unsigned()?).map_err(|_| WireError::Truncated)?;
                self.take(len)?;
            }
        }
        Ok(())
    }
}

#[inline]
pub fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub fn put_varint(out: &mut impl BufMut, value: i64) {
    put_unsigned(out, zigzag(value));
}

pub fn varint_len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

/// What precedes a nullable byte string inside a record.
pub fn length_of(bytes: Option<&[u8]>) -> i64 {
    bytes.map_or(-1, |bytes| bytes.len() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_at_every_width() {
        for value in (0..63)
            .flat_map(|bit| [1 << bit, (1 << bit) - 1, -(1 << bit)])
            .chain([i64::MIN, i64::MAX])
        {
            let mut bytes = Vec::new();
            put_varint(&mut bytes, value);
            assert_eq!(bytes.len(), varint_len(value), "{value}");
            assert_eq!(Reader::new(&bytes, false).varint(), Ok(value));
        }
    }
}
